"""What the agents' presets for pictures share. They are chosen by time to a good score on a CPU."""

IMAGE: dict[str, object] = dict(torso="light", center_images=True, layer_norm=True)
ATARI = dict(IMAGE, clip_rewards=True, terminal_on_life_loss=True)
