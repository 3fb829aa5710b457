// The exchanges of one minibatch. All tables share each message, so their number does not matter.
#pragma once

#include "bags/sharded/routes.h"

namespace widend::sharded {

// The pieces that one owner makes for one table, as rows of a matrix within the replies.
struct Leg {
  index_t table, first_piece, pieces;
  index_t start, width;  // Of that matrix.
  index_t first_column;  // Of its columns in the table.
};

class Errand {
 public:
  // Sends the requests, and receives those of the other processes.
  Errand(const Layout& layout, Communicator& communicator, const std::vector<Route>& routes,
         index_t minibatch);

  // Answers the requests, and returns the replies, on the CPU. `served` gets what an update needs.
  Array fetch(const bags::Model& local, Communicator& communicator, bags::Batch& served) const;

  // Sends the replies' gradient to the owners. Returns that of the answers given here.
  Array give_back(const bags::Model& local, Communicator& communicator,
                  const Array& gradient) const;

  // An array like the replies.
  Array blank() const;

  std::vector<Leg> legs;

 private:
  Array blank_answers(const bags::Model& local) const;

  DType real_;
  bags::Batch requests_;
  std::vector<index_t> reply_starts_{0}, answer_starts_{0};
};

}  // namespace widend::sharded
