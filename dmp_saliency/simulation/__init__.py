"""A simulated robot cell on MuJoCo, its bridge to ROS, and the picking benchmark."""
