"""Writing a version: the job runner, its three kinds of task, and publishing."""
