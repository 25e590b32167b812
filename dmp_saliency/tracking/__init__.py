"""Object identity across frames: label stabilisation, motion, association and ids."""
