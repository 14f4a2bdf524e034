"""What follows from the poses of several bodies: a warped CT, smooth runs and joint angles."""
