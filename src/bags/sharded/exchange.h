// The exchanges of one minibatch. All tables share each message, so their number does not matter.
#pragma once

#include "bags/sharded/routes.h"

namespace widend::sharded {

// The partials that one owner makes for one table, as rows of a matrix within the replies.
struct Segment {
  index_t table, first_partial, partials;
  index_t start, width;  // Of that matrix.
  index_t first_column;  // Of its columns in the table.
};

class Exchange {
 public:
  // Sends the requests, and receives those of the other processes.
  Exchange(const Layout& layout, Communicator& communicator, const std::vector<Route>& routes,
           index_t minibatch);

  // Answers the requests, and returns the replies, on the CPU. `served` gets what an update needs.
  Array forward_all_to_all(const bags::Model& local, Communicator& communicator, bool is_recorded,
                           bags::Batch& served) const;

  // Sends the replies' gradient to the owners. Returns that of the answers given here.
  Array backward_all_to_all(const bags::Model& local, Communicator& communicator, index_t batch,
                            const Array& gradient) const;

  // An array like the replies.
  Array allocate_replies() const;

  std::vector<Segment> segments;

 private:
  Array allocate_answers(const bags::Model& local) const;

  DType real_;
  bags::Batch requests_;
  std::vector<index_t> reply_starts_{0}, answer_starts_{0};
};

}  // namespace widend::sharded
