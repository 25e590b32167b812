# realsense2_camera. Without align_depth.enable:=true, depth/image_rect_raw is used and registered.
/**:
  ros__parameters:
    color_topic: /camera/camera/color/image_raw
    depth_topic: /camera/camera/aligned_depth_to_color/image_raw
