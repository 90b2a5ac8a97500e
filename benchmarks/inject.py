"""The training time that rule injection adds."""

from benchmarks.common import run_train_script, time_call

SHORT_RUN_OVERRIDES = "trainer.max_epochs=5", "evaluation.sample=20", "tasks=[classify]"
JOINT_OVERRIDES = "rules=dataset", "inject.ground=premises", "inject.share=1"
# (model, dataset, injection method)
CONFIGURATIONS = [
    *((model, "fb122", "joint") for model in ("kale", "complex", "ntn")),
    ("kale", "wn18", "joint"),
    ("rule_transe", "wn18", "algebraic"),
    *(("itere", dataset, "iterative") for dataset in ("wn18", "wn18rr", "fb15k-237")),
]


def measure_epochs(model, dataset, method):
    """Return the seconds of each epoch, and the run's peak RSS in MB."""
    overrides = [f"model={model}", f"data={dataset}", f"inject={method}"]
    overrides += JOINT_OVERRIDES if method == "joint" else ()
    results = run_train_script(*SHORT_RUN_OVERRIDES, *overrides)
    return [epoch["train/seconds"] for epoch in results["history"]], results["cost"]["peak_rss_mb"]


def measure_injection_overhead():
    for model, dataset, method in CONFIGURATIONS:
        epoch_seconds, peak_megabytes = measure_epochs(model, dataset, method)
        if model == "itere":  # which injects only from the third epoch on
            baseline_seconds = min(epoch_seconds[:2])
        else:
            baseline_seconds = min(measure_epochs(model, dataset, "none")[0])
        injection_seconds = min(epoch_seconds[2:])
        yield {
            "model": model,
            "data": dataset,
            "inject": method,
            "plain epoch s": baseline_seconds,
            "with rules s": injection_seconds,
            "ratio": injection_seconds / baseline_seconds,
            "peak MB": peak_megabytes,
        }


def measure_pair_factorization():
    """Time the paper's 200 epochs, with validation after each."""
    for method in ("none", "joint"):
        epoch_overrides = "trainer.max_epochs=200", "trainer.patience=null"
        results, seconds = time_call(
            run_train_script, "model=pair_mf", "data=nyt", f"inject={method}", *epoch_overrides
        )
        megabytes = results["cost"]["peak_rss_mb"]
        yield {"inject": method, "s, launch to exit": seconds, "peak MB": megabytes}
