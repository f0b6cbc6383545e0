import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rollyard import Store
from rollyard.models import providers
from tests.nowhere import NOWHERE

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

PROVIDERS = [name.upper() for name in providers.PROVIDERS]
for name in [*os.environ]:
    if name.partition("_")[0] in (*PROVIDERS, "MODAL"):
        del os.environ[name]
os.environ |= {f"{provider}_BASE_URL": f"{NOWHERE}/v1" for provider in PROVIDERS}
os.environ |= {"MODAL_SERVER_URL": NOWHERE, "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}

# Tests start hundreds of processes. Each would compile its imports, and spin up threads for numpy.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(50_000)

# A shell starts a background job with Ctrl-C ignored, which the commands under test inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

SLOW = [
    *("envs/terrarium/test_evaluation", "audit/test_check", "viewer/test_pages", "runs/test_ray"),
    *("viewer/test_daily", "cli/test_daily", "store/test_managing"),
    *(
        "rollout/test_programs",
        "train/",
        "util/test_supervisor",
        "envs/terrarium/test_world",
        "envs/forge/test_files",
    ),
    *("envs/forge/test_forge", "policies/test_language_real", "serve/test_guards"),
    *("store/test_store", "test_docs", "rollout/test_wasted_turns", "serve/test_sessions"),
    *("envs/crafter/test_same_game", "serve/test_rollouts", "envs/crafter/test_scripted"),
    *("rollout/test_replay", "runs/", "envs/emerald/test_runs", "cloud/", "rollout/test_roles"),
    *("envs/forge/test_unplayed_steps", "envs/forge/test_verdicts", "serve/test_trouble"),
    *("batch/test_compiler", "envs/crafter/test_views", "envs/terrarium/test_views"),
    *(
        "envs/crafter/test_tools",
        "envs/crafter/test_mask",
        "envs/terrarium/test_oases",
        "envs/crafter/test_noise",
        "envs/crafter/test_picture",
    ),
    *("envs/email/test_email", "models/test_local", "serve/test_mcp", "released/test_wire"),
    *("rollout/test_workspaces", "envs/harbor/", "audit/test_verifiers", "sandbox/test_workspace"),
    *("rollout/test_multi_agent", "envs/adapters/"),
    *("serve/test_real_clients", "store/test_migrations", "models/test_dialects"),
    *("models/test_limiter", "models/test_client", "policies/test_steered"),
    "released/test_promises",
]
"""How the paths of slow tests begin, the slowest first. `--quick` leaves them out.

Otherwise they go first, so that no worker is left to finish a long one alone.
"""

LONG = [
    "test_a_sweep_on_ray_ends_with_the_weights_of_a_local_one",
    "test_a_limit_on_cost_holds_and_a_killed_driver_loses_no_call",
    "test_the_command_line_stays_out_of_the_list_of_jobs",
    "test_a_sound_environment_passes[crafter]",
    "terrarium/test_evaluation.py::test_it_passes_check",
    "test_the_teacher_survives_every_profile_and_no_skill_does_not[primitive]",
    "test_agents_of_each_sdk_finish_streaming_and_not_against_each_dialect[responses]",
    "test_agents_of_each_sdk_finish_streaming_and_not_against_each_dialect[messages]",
    "test_every_published_reference_is_solved",
    "test_an_empty_body_solves_none",
    "test_on_mutated_solutions_verdicts_are_those_of_the_published_tests",
    "test_it_runs_on_each_built_in_and_resumes_after_a_kill[crafter",
    "test_it_runs_on_each_built_in_and_resumes_after_a_kill[forge",
    "test_intervals_cover_the_truth_in_5000_runs_of_200_episodes",
    "test_it_solves_cartpole",
    "test_every_recipe_runs_at_a_reduced_size",
    "test_a_real_model_plays_as_coder_and_as_breaker",
    "test_each_template_passes_its_own_tests[workspace]",
    "test_each_template_passes_its_own_tests[two-players]",
    "test_a_run_outlives_its_driver_and_a_node_and_equals_the_local_one",
    "test_grpo_raises_the_return_and_with_shuffled_rewards_it_does_not",
    "test_every_reference_passes_every_tier_and_the_search_breaks_the_wrong_and_no_other",
    "test_its_games_match_the_original_at_every_step_and_meet_every_achievement",
    "test_the_teacher_survives_every_profile_and_no_skill_does_not[motor]",
    "test_the_teacher_lifts_every_mode_and_the_report_says_that_it_is_the_teacher",
    "test_a_real_model_answers_questions[served]",
    "test_stored_crafter_episodes_replay_identically",
    "test_verifiers.py::test_the_examples_pass",
    "test_a_stopped_run_repeats_no_call_and_equals_an_unbroken_one[9-flags2]",
    "test_a_stopped_run_keeps_its_episodes_and_the_same_command_finishes_it[2]",
    "test_random_play_has_about_the_published_score",
    "test_idle_processes_are_let_go",
]
"""Parts of the ids of tests that run only with ROLLYARD_FULL=1, to keep CI under 20 minutes."""


def rank(path):
    name = path.as_posix().removeprefix(f"{Path(__file__).parent.as_posix()}/")
    return next((at for at, start in enumerate(SLOW) if name.startswith(start)), len(SLOW))


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and rank(collection_path) < len(SLOW)) or None


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: rank(item.path))
    for item in items:
        if os.environ.get("ROLLYARD_FULL") != "1" and any(each in item.nodeid for each in LONG):
            item.add_marker(pytest.mark.skip("takes long; set ROLLYARD_FULL=1"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Each test has its own folder and store, and can reach no provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ROLLYARD_STORE", raising=False)
    for provider in PROVIDERS:
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.setenv(f"{provider}_BASE_URL", f"{NOWHERE}/v1")


@pytest.fixture
def store():
    with Store() as default:
        yield default
