"""The compiled game. An edit to any file in this folder compiles all of it again."""
