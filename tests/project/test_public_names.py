"""The names that the manual shows. Its examples, and test_toolkit.py, guard the rest."""

import inspect
from dataclasses import fields

import pytest

import protorefine
from protorefine import PrototypeLSPI, Transitions
from protorefine.learner.report import LogReport

ATTRIBUTES = {
    "package": """PrototypeLSPI Transitions FiniteMDP solve refine bisimulation_metric
        bisimulation_partition __version__""",
    "agent": """learn fit predict linear_policy q_values action_grid features feature_map explain
        relevance plot_relevance replan forget_rewards policy_value diagnose transitions last_fit
        model_kind fitted_model set_env get_env save load logger set_logger num_timesteps n_envs
        memory_length settings gamma ep_info_buffer observation_space action_space
        observation_names act observe close baseline max_deviation exploration follows_baseline""",
    "settings": """gamma basis learn_metric model lookahead memory n_prototypes max_samples
        max_states""",
    "linear policy": "features prototypes value_weights action_weights predict export",
    "explanation": "q_values prototypes distances novelty coordinates",
    "last fit": """samples prototypes layers converged cover_radius bellman_residual model_states
        guarded_share model_error reward_error seconds log""",
    "fitted model": "mdp observations values policy features prototypes",
    "logger": "record record_mean dump info debug log warn error set_level output_formats",
    "transitions": """observations actions rewards next_observations terminated truncated starts
        action_masks next_action_masks read write from_minari to_minari with_spaces""",
}
KEYWORDS = {
    PrototypeLSPI: "env observation_space action_space use_masks seed tensorboard_log verbose",
    PrototypeLSPI.learn: """total_timesteps callback log_interval tb_log_name reset_num_timesteps
        progress_bar""",
    PrototypeLSPI.fit: "data progress_bar",
    PrototypeLSPI.predict: "observation state episode_start deterministic action_masks",
    PrototypeLSPI.q_values: "observation actions",
    PrototypeLSPI.plot_relevance: "names ax",
    PrototypeLSPI.replan: "gamma reward",
    PrototypeLSPI.load: "path env",
    Transitions: """observations actions rewards next_observations terminated truncated
        action_masks next_action_masks observation_space action_space""",
}


@pytest.fixture(scope="module")
def owners():
    agent = PrototypeLSPI("FrozenLake-v1", seed=0).learn(20)
    return {
        "package": protorefine,
        "agent": agent,
        "settings": agent.settings,
        "linear policy": agent.linear_policy(),
        "explanation": agent.explain(0),
        "last fit": agent.last_fit,
        "fitted model": agent.fitted_model,
        "logger": agent.logger,
        "transitions": agent.transitions(),
    }


@pytest.mark.parametrize("owner", ATTRIBUTES)
def test_the_attributes_exist(owner, owners):
    assert [name for name in ATTRIBUTES[owner].split() if not hasattr(owners[owner], name)] == []


@pytest.mark.parametrize("function", KEYWORDS, ids=lambda function: function.__name__)
def test_the_keywords_exist(function):
    assert set(KEYWORDS[function].split()) <= set(inspect.signature(function).parameters)


def test_the_report_on_a_log_has_its_fields():
    assert {"supported", "step", "gain", "gain_error"} <= {each.name for each in fields(LogReport)}
