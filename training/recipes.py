"""The models that can be trained, and their named recipes."""

from training.grade.task import GradeTask
from training.pff.field import FieldTask
from training.pff.task import PffTask
from training.pyramid.task import PyramidTask
from training.task import Recipe, Task
from training.ugd.task import UgdTask

TASKS: dict[str, Task] = {
    "pyramid": PyramidTask(shortcut_loss=0.2, polish_size=2),
    "pyramid-large": PyramidTask(shortcut_loss=0, polish_size=3),
    "pff": PffTask(),
    "pff-refine": FieldTask(),
    "ugd": UgdTask(),
    "grade": GradeTask(),
}

PRESETS = {
    # These four made the shipped weights.
    "pyramid": Recipe(
        "pyramid", steps=25_500, batch=2048, learning_rate=2e-3, weight_decay=0.015,
        clouds_per_round=192, steps_per_round=1500, passes=2, scan_share=0.67, lookalike_share=0.04,
        network={"width": 16, "hidden": 128, "evidence": True},
    ),
    "pyramid-large": Recipe(
        "pyramid-large", steps=24_000, batch=2048, learning_rate=2e-3, weight_decay=0.015,
        clouds_per_round=320, steps_per_round=1500, passes=2, scan_share=0.55, lookalike_share=0.06,
        network={"width": 32, "hidden": 192, "evidence": True, "views": 3},
    ),
    "pff": Recipe(
        "pff", steps=13_300, batch=32, learning_rate=1.5e-3, weight_decay=0.05,
        clouds_per_round=64, steps_per_round=100, scan_share=0.12, small_patches=((10_900, 128), (12_600, 320)),
    ),
    "pff-refine": Recipe(
        "pff-refine", steps=6000, batch=128, learning_rate=2e-3, weight_decay=0.05,
        clouds_per_round=192, steps_per_round=600, scan_share=0.2, small_patches=((3000, 200),),
    ),
    # The paper's 800 epochs of 1,000 queries on each of 32 clouds. A round is an epoch.
    "pff-paper": Recipe(
        "pff", steps=800 * 427, batch=75, learning_rate=1e-3, weight_decay=0.01,
        clouds_per_round=32, steps_per_round=427, scan_share=0.0,
        optimiser="adamw", schedule="two-drops", clip_gradients=False,
    ),
    # This made the shipped UGD. Small, levelled patches and fainter noise let a CPU train it in minutes.
    # So faint a noise hardly shows its type, and GradNorm then shifts the weight to the losses that cannot fall.
    "ugd": Recipe(
        "ugd", steps=2400, batch=8, learning_rate=4e-4, weight_decay=0.01,
        clouds_per_round=32, steps_per_round=24, scan_share=0.0, optimiser="adamw",
        network={
            "patch_points": 32, "patch_radius": 5, "levelled": True, "height_gain": 20, "patches": 8,
            "levels": (0.05, 0.1, 0.2, 0.4, 1.0), "ranking_sharpness": 30, "gradnorm": False,
            "mixture_patches": 16_384, "ridge": 0.01,
        },
    ),
    # This made the shipped grade.
    "grade": Recipe(
        "grade", steps=3240, batch=32, learning_rate=3e-3, weight_decay=0.02,
        clouds_per_round=48, steps_per_round=360, scan_share=0.94, passes=5,
    ),
    # The authors' 20 epochs of 105 pairs on each of 120 clouds.
    "ugd-paper": Recipe(
        "ugd", steps=20 * 3150, batch=4, learning_rate=1e-4, weight_decay=0.0,
        clouds_per_round=15, steps_per_round=105, scan_share=0.0,
        optimiser="adamw", schedule="twenty-decays", clip_gradients=False,
    ),
}  # fmt: skip
