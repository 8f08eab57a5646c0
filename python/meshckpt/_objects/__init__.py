"""One Python object at a time: whether it is an array, a container or plain data, and its memory or its bytes."""
