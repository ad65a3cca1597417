"""--mode=evaluate: a twin experiment on freshly simulated trajectories."""

from preview_da import metrics, plots
from preview_da.io.files import write_json

from .job import Job
from .methods import make_method
from .outputs import REPORT_VERSION, save_figure, score_text, table, write_states


def run(job: Job) -> None:
    config = job.config
    schedule = job.empty_stream(config.test.frames, arrivals=True)
    methods = {name: make_method(job, name, [schedule]) for name in (config.method, "none")}
    first, truth, seen = job.twin("test", config.test.count, config.test.frames)
    results = {name: run(config.seed, first, seen, config.members) for name, run in methods.items()}
    scores = {name: metrics.scores(r.states, truth, job.system) for name, r in results.items()}

    labels = {"control": "controlled", "none": "uncontrolled"}
    means = {labels.get(name, name): result.states.mean(1) for name, result in results.items()}
    save_figure(job.workdir / "figure.png", plots.comparison(job.system, seen[0], truth, means))
    write_states(job, job.workdir / "analysis.nc", first, results[config.method])
    report = {"format_version": REPORT_VERSION, "task": config.task, **job.provenance()}
    report |= {"config": config.to_dict(), "weights": job.used, "scores": scores}
    report["sampling_seconds"] = {name: result.sampling_seconds for name, result in results.items()}
    write_json(job.workdir / "metrics.json", report)

    rows = [
        {"score": key + " RMSD" * (key in job.system.names)}
        | {labels.get(name, name): score_text(scores[name][key]) for name in results}
        for key in scores["none"]
    ]
    seconds = {labels.get(name, name): f"{r.sampling_seconds:.2f}" for name, r in results.items()}
    print(f"\n{config.task}: {len(first)} trajectories of {config.test.frames} frames")
    print(f"forecaster: {job.forecaster_name}\n")
    print(table([*rows, {"score": "sampling seconds"} | seconds]))
    print(f"\nWrote metrics.json, figure.png and analysis.nc in {job.workdir}")
