"""Tunes CartPole's learning rate with Optuna, which stops a training that falls behind.

pip install ".[train]" optuna && python examples/tune.py
"""

import tempfile

import optuna

import rollyard


def objective(trial: optuna.Trial) -> float:
    def on_event(event: dict) -> None:
        if event["event"] == "update" and event["episodes"]:
            trial.report(event["return"], event["steps"])
            if trial.should_prune():
                raise optuna.TrialPruned

    rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
    settings = {"learning_rate": rate, "steps": 20_000, "lstm": 0, "eval_episodes": 20}
    with tempfile.TemporaryDirectory() as out:
        report = rollyard.train_network("gym:CartPole-v1", settings, out=out, on_event=on_event)
    return report["members"][0]["evaluations"][-1]["figures"]["return"]["value"]


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize")
    study.optimize(objective, n_trials=10)
    print(study.best_params, study.best_value)
