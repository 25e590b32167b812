"""The dmp-saliency command."""

from dmp_saliency.cli import (
    benchmark,
    build_engine,
    demo,
    doctor,
    evaluate,
    extract,
    predict,
    simulate,
)
from dmp_saliency.console.shell import create_app, run_app

app = create_app("RGB-D saliency for grasping: what stands out on a work surface to be picked.")
app.command()(demo.demo)
app.command()(simulate.simulate)
app.command()(predict.predict)
app.command("eval")(evaluate.evaluate)
app.command()(extract.extract)
app.command()(build_engine.build_engine)
app.command()(benchmark.benchmark)
app.command()(doctor.doctor)


def main() -> None:
    """Run the command."""
    run_app(app)
