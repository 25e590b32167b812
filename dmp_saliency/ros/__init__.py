"""The ROS 2 node and its client."""
