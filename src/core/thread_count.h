// How many threads a parallel loop gets. runtime.h has the public part.
#pragma once

#include "widend/base.h"

namespace widend {

// The size of the team that this thread can start now: `wanted`, or less if the system has no room.
// OpenMP would end the process instead.
index_t startable_team(index_t wanted);

// After a fork this thread's team has to start again. `lost` means that OpenMP does not know that.
void forget_team(bool lost);
bool is_team_lost();

}  // namespace widend
