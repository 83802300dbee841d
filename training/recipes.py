"""The models that can be trained, and their named recipes."""

from training.pff.task import PffTask
from training.pyramid import PyramidTask
from training.task import Recipe, Task

TASKS: dict[str, Task] = {"pyramid": PyramidTask(), "pff": PffTask()}

PRESETS = {
    # These two made the shipped weights.
    "pyramid": Recipe(
        "pyramid", steps=90_000, batch=1024, learning_rate=3e-3, weight_decay=0.02,
        clouds_per_round=96, steps_per_round=600, scan_share=0.25,
    ),
    "pff": Recipe(
        "pff", steps=16_600, batch=32, learning_rate=1.5e-3, weight_decay=0.05,
        clouds_per_round=64, steps_per_round=100, scan_share=0.12, small_patches=((13_000, 128), (15_500, 320)),
    ),
    # The paper's 800 epochs of 1,000 queries on each of 32 clouds. A round is an epoch.
    "pff-paper": Recipe(
        "pff", steps=800 * 427, batch=75, learning_rate=1e-3, weight_decay=0.01,
        clouds_per_round=32, steps_per_round=427, scan_share=0.0,
        optimiser="adamw", schedule="two-drops", clip_gradients=False,
    ),
}  # fmt: skip
