"""The sensor model and random draws that the simulator and the training scenes share."""
