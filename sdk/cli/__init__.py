"""The `plumbscan` command. Each command imports what it needs when it runs, so that `--help` is instant."""

from sdk.cli import calibrate, compare, denoise, doctor, evaluate, mesh, normals, quality, view
from sdk.cli.shell import new_app, run_app

app = new_app(no_args_is_help=True, help="Surface normals and quality checks for LAS/LAZ point clouds.")
app.command(epilog=normals.EXAMPLES)(normals.normals)
app.command(epilog=quality.EXAMPLES)(quality.quality)
app.command(epilog=compare.EXAMPLES)(compare.compare)
app.command(epilog=calibrate.EXAMPLES)(calibrate.calibrate)
app.command(epilog=denoise.EXAMPLES)(denoise.denoise)
app.command(epilog=mesh.EXAMPLES)(mesh.mesh)
app.command(epilog=view.EXAMPLES)(view.view)
app.command(epilog=evaluate.EXAMPLES)(evaluate.evaluate)
app.command(epilog=doctor.EXAMPLES)(doctor.doctor)


def main() -> None:
    run_app(app)
