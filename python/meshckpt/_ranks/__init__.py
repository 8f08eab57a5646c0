"""Who the ranks of a mesh are, and which engine carries their messages: MPI, or UCX where MPI did not start them."""
