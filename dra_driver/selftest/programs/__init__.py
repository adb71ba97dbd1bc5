"""What the self-test runs on a GPU. Each line of a program's input calls one of its functions."""
