"""The camera model, rigid transforms, planes, boxes and point clouds."""
