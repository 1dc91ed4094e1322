"""Settings shared by the image presets, chosen for the time to a good score on a CPU."""

IMAGE: dict[str, object] = dict(torso="light", center_images=True, layer_norm=True)
ATARI = dict(IMAGE, clip_rewards=True, terminal_on_life_loss=True)
# The light and pooled torsos read patches of 6 pixels, so this reaches every place in a patch.
SHIFTS: dict[str, object] = dict(image_shift=3)
