# Prints the CPU seconds of one R peer's search, and the mean score of its tree.
given <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(given[3:6])
rows <- sizes[1]; features <- sizes[2]; actions <- sizes[3]; depth <- sizes[4]
cells <- matrix(readBin(given[2], "double", rows * (features + actions)), rows, byrow = TRUE)
X <- cells[, 1:features]
scores <- cells[, -(1:features)]
search <- if (given[1] == "policytree") policytree::policy_tree else fastpolicytree::fastpolicytree
seconds <- system.time(tree <- search(X, scores, depth = depth))

pick <- function(node, x) {
  while (!node$is_leaf) {
    goes_left <- x[node$split_variable] <= node$split_value
    node <- tree$nodes[[if (goes_left) node$left_child else node$right_child]]
  }
  node$action
}
picks <- apply(X, 1, pick, node = tree$nodes[[1]])
cat(seconds[1] + seconds[2], sprintf("%.9f", mean(scores[cbind(1:rows, picks)])), "\n")
