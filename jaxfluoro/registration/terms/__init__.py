"""The terms of a problem's loss, and the objectives by which images are compared."""
