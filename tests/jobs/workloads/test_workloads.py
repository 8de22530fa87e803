"""Jobs from models' configurations. Their weights must add up to the published sizes."""

import json
from math import ceil, prod

import pytest
from typer.testing import CliRunner

import farm
from farm.base.yaml_file import parse_yaml
from farm.cli import app
from farm.jobs.job import load_job


def model(model_type, layers, hidden, heads, kv_heads, width, vocabulary, **more):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        **more,
    }


def experts(count_key, count, per_token, width):
    return {count_key: count, "num_experts_per_tok": per_token, "moe_intermediate_size": width}


LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
LLAMA = model("llama", 80, 8192, 64, 8, 28672, 128256)
QWEN2 = model("qwen2", 28, 3584, 28, 4, 18944, 152064, sliding_window=512)
QWEN3 = model("qwen3", 64, 5120, 64, 8, 25600, 151936, head_dim=128)
MIXTRAL = model(
    "mixtral", 32, 4096, 32, 8, 14336, 32000, **experts("num_local_experts", 8, 2, None)
)
QWEN2_MOE = model(
    "qwen2_moe", 24, 2048, 16, 16, 5632, 151936, **experts("num_experts", 60, 4, 1408)
)
QWEN2_MOE |= {"shared_expert_intermediate_size": 5632}
QWEN3_MOE = model("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, head_dim=128)
QWEN3_MOE |= experts("num_experts", 128, 8, 768)
DEEPSEEK = model("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, q_lora_rank=1536, **LATENT)
DEEPSEEK |= experts("n_routed_experts", 256, 8, 2048)
DEEPSEEK |= {"first_k_dense_replace": 3, "n_shared_experts": 1}
LITE = model("deepseek_v2", 27, 2048, 16, 16, 10944, 102400, q_lora_rank=None, **LATENT)
LITE |= experts("n_routed_experts", 64, 6, 1408) | {
    "first_k_dense_replace": 1,
    "n_shared_experts": 2,
}


@pytest.fixture
def saved(tmp_path):
    def save(config, name="config.json"):
        (path := tmp_path / name).write_text(json.dumps(config, indent="\t"))
        return path

    return save


@pytest.fixture
def job(saved):
    """The job's data, with its sweeps by name."""

    def written(config, **flags):
        path = saved(config)
        data = parse_yaml(path, farm.workload(path, **flags).text).data
        return data | {"sweeps": {sweep["name"]: sweep for sweep in data["sweeps"]}}

    return written


def matrices(data):
    """Each matmul's count, and its shape as (matrices, m, k, n)."""
    for sweep in data["sweeps"].values():
        if sweep["op"].endswith("matmul"):
            *leading, m, k, n = sweep["shapes"][0]
            yield sweep, (prod(leading), m, k, n)


@pytest.mark.parametrize("tokens", [1, 4096])
@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (LLAMA, 70.6),
        (QWEN2, 7.6),
        (QWEN3, 32.8),
        (MIXTRAL, 46.7),
        (QWEN2_MOE, 14.3),
        (QWEN3_MOE, 30.5),
        (DEEPSEEK, 671.0),
        (LITE, 15.7),
    ],
)
def test_the_weights_add_up_to_the_published_size(job, config, billions, tokens):
    found = matrices(job(config, tokens=tokens))
    weights = sum(sweep["count"] * count * k * n for sweep, (count, _, k, n) in found)
    embedding = config["vocab_size"] * config["hidden_size"]
    assert round((weights + embedding) / 1e9, 1) == billions


@pytest.mark.parametrize(("config", "billions"), [(QWEN3_MOE, 3.35), (DEEPSEEK, 37.5)])
def test_one_token_passes_through_the_published_active_weights(job, config, billions):
    active = config["vocab_size"] * config["hidden_size"]
    for sweep, (count, m, k, n) in matrices(job(config)):
        active += sweep["count"] * m * k * n * (1 if sweep["op"] == "grouped_matmul" else count)
    assert active / 1e9 == pytest.approx(billions, rel=0.005)


def test_a_decoding_step_on_four_cards_worked_out_by_hand(job):
    sweeps = job(QWEN3, tp=4, batch=16, context=2048, quant="W8A8")["sweeps"]
    assert {
        name: (sweep["op"], sweep["count"], *sweep["shapes"][0]) for name, sweep in sweeps.items()
    } == {
        "first_norm": ("rms_norm", 1, 16, 5120),
        "residual_norm": ("add_rms_norm", 128, 16, 5120),
        "quant_hidden": ("dynamic_quant", 128, 16, 5120),
        "qkv_proj": ("quant_matmul", 64, 16, 5120, 2560),
        "q_norm": ("rms_norm", 64, 256, 128),
        "k_norm": ("rms_norm", 64, 32, 128),
        "rope": ("rope", 64, 16, 18, 128),
        "attention": ("attention", 64, 16, 16, 1, 2048, 128),
        "quant_attention": ("dynamic_quant", 64, 16, 2048),
        "o_proj": ("quant_matmul", 64, 16, 2048, 5120),
        "gate_up_proj": ("quant_matmul", 64, 16, 5120, 12800),
        "swiglu": ("swiglu", 64, 16, 12800),
        "quant_swiglu": ("dynamic_quant", 64, 16, 6400),
        "down_proj": ("quant_matmul", 64, 16, 6400, 5120),
        "lm_head": ("matmul", 1, 16, 5120, 37984),
    }
    assert sweeps["attention"]["params"] == {"kv_heads": 2, "page_size": 128}


def test_kv_heads_are_copied_when_there_are_more_cards(job):
    sweeps = job(QWEN3, tp=16)["sweeps"]
    assert sweeps["qkv_proj"]["shapes"] == [[1, 5120, (4 + 1 + 1) * 128]]
    assert sweeps["attention"]["params"]["kv_heads"] == 1


def test_latent_attention_is_folded_for_a_few_tokens_and_expanded_for_many(job):
    def attention(**flags):
        sweep = job(DEEPSEEK, tp=16, **flags)["sweeps"]["attention"]
        return sweep["shapes"][0], sweep["params"]["v_size"], sweep["params"].get("kv_heads")

    assert attention(batch=32) == ([32, 8, 1, 4096, 576], 512, 1)
    assert attention(tokens=2, context=8192) == ([1, 8, 2, 8192, 576], 512, 1)
    assert attention(tokens=1024, context=8192) == ([1, 8, 1024, 8192, 192], 128, None)


@pytest.mark.parametrize(
    ("tokens", "context", "keys"),
    [
        (1, 65536, 2048),
        (512, 65536, 2048),
        (4096, 4096, ceil(sum(min(place, 2048) for place in range(1, 4097)) / 4096)),
        (100, 2100, ceil(sum(min(place, 2048) for place in range(2001, 2101)) / 100)),
    ],
)
def test_sparse_attention_reads_only_the_keys_that_it_picks(job, tokens, context, keys):
    sweeps = job(DEEPSEEK | {"index_topk": 2048}, tp=8, tokens=tokens, context=context)["sweeps"]
    assert sweeps["attention"]["shapes"] == [[1, 16, tokens, keys, 576]]
    assert "causal" not in sweeps["attention"]["params"]


@pytest.mark.parametrize("tokens", [1, 2048])
def test_sparse_attention_is_dense_up_to_its_cap(job, tokens):
    sparse, dense = (
        job(DEEPSEEK | more, tokens=tokens, context=2048) for more in ({"index_topk": 2048}, {})
    )
    assert sparse["sweeps"] == dense["sweeps"]


@pytest.mark.parametrize("family", ["qwen3_5_moe", "deepseek_v4", "llama4"])
def test_an_unknown_family_is_not_led_to_a_near_name(saved, family):
    with pytest.raises(farm.InputError, match=f"unknown family '{family}'") as refusal:
        farm.workload(saved(LLAMA | {"model_type": family}))
    assert "did you mean" not in str(refusal.value)


def test_layers_without_experts_are_counted_as_dense(job):
    sweeps = job(QWEN3_MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]})["sweeps"]
    assert (sweeps["router"]["count"], sweeps["down_proj"]["count"]) == (23, 25)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (QWEN2, {"quant": "w4a16", "tokens": 77, "context": 300}),
        (MIXTRAL, {"tp": 8, "batch": 3}),
        (DEEPSEEK, {"tp": 16, "quant": "w8a8", "device": "ascend910b4"}),
    ],
)
def test_the_job_loads_with_a_search_for_each_sweep(saved, tmp_path, config, flags):
    text = farm.workload(saved(config), **flags).text
    (tmp_path / "job.yaml").write_text(text)
    loaded = load_job(tmp_path / "job.yaml")
    assert len(loaded.searches) == text.count("- name:") and "sampling" in loaded.left_out
    assert list(loaded.devices) == [flags.get("device", "ascend910b3")]


def test_a_nested_text_config_gives_the_same_sweeps(job):
    nested = job({"model_type": "llava", "dtype": "float16", "text_config": LLAMA})
    assert nested["sweeps"] == job(LLAMA | {"torch_dtype": "float16"})["sweeps"]
    assert nested["sweeps"]["rope"]["dtypes"] == "float16"


@pytest.mark.parametrize(
    ("config", "flags", "word", "is_named"),
    [
        (LLAMA, {}, "communication", False),
        (LLAMA, {"tp": 2}, "communication", True),
        (LLAMA, {}, "routing", False),
        (MIXTRAL, {}, "routing", True),
        (DEEPSEEK | {"index_topk": 2048}, {}, "sparse attention", True),
        (MIXTRAL | {"sliding_window": 512}, {}, "sliding window", True),
        (QWEN2, {}, "sliding window", False),
    ],
)
def test_what_is_left_out_is_named(job, config, flags, word, is_named):
    assert (word in " ".join(job(config, **flags)["left_out"])) is is_named


def test_weights_and_cache_past_the_cards_memory_get_a_warning(saved):
    def notes(**flags):
        return " ".join(farm.workload(saved(LLAMA), **flags).notes)

    # 70.6 billion weights of 2 B; and for each key, 80 layers of 2 × 8 × 128 values of 2 B.
    assert "weights (131.4 GiB) and the cache (1.2 GiB) exceed" in notes()
    assert notes(tp=4) == notes(tp=2, quant="w8a8") == notes(quant="w4a16") == ""
    assert "the cache (40.0 GiB) exceed" in notes(tp=4, batch=128)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (LLAMA | {"model_type": "mamba"}, {}, "model_type: unknown family 'mamba'"),
        ({}, {}, "model_type: the key is missing"),
        ([], {}, "one object in braces"),
        (QWEN3 | {"head_dim": None}, {}, "head_dim: the key is missing"),
        ({"text_config": {"model_type": "llama"}}, {}, "text_config.hidden_size: the key is miss"),
        (LLAMA | {"hidden_size": "big"}, {}, "hidden_size: expected a whole number"),
        (LLAMA, {"tp": 3}, "num_attention_heads: --tp 3 does not divide 64"),
        (QWEN2, {"tp": 7}, "num_key_value_heads: --tp 7 does not divide 4"),
        (LITE | {"intermediate_size": 100}, {"tp": 8}, "intermediate_size: --tp 8 does not divide"),
        (MIXTRAL | {"num_experts_per_tok": 9}, {}, "9 is more than the 8 experts"),
        (LLAMA, {"tp": 0}, "--tp: expected a whole number"),
        (LLAMA, {"tokens": 8, "context": 4}, "--context 4 is less than --tokens 8"),
        (LLAMA, {"quant": "fp8"}, "--quant: .*w8a8"),
        (LLAMA, {"batch": 2**20, "tokens": 2**20}, "the step is too large: first_norm"),
    ],
)
def test_what_is_wrong_is_named(saved, config, flags, message):
    with pytest.raises(farm.InputError, match=message):
        farm.workload(saved(config), **flags)


@pytest.mark.parametrize("text", ['{\n"a": 1,\n}', "[" * 100_000, "\x80"])
def test_a_file_that_is_not_json_is_refused(tmp_path, text):
    (tmp_path / "config.json").write_bytes(text.encode("latin-1"))
    with pytest.raises(farm.InputError, match=r"config.json:(3: not valid JSON| nested| not text)"):
        farm.workload(tmp_path)


def test_the_command_prints_the_job_or_writes_it_under_any_name(saved, tmp_path):
    source, output = saved(QWEN3, 'my "model": #1\n.json'), tmp_path / "job.yaml"
    printed = CliRunner().invoke(app, ["workload", str(source), "--tp", "4"]).stdout
    CliRunner().invoke(app, ["workload", str(source), "--tp", "4", "-o", str(output)])
    assert output.read_text() == printed
    assert load_job(output).name == 'my "model": #1\n_decoding'
    refused = CliRunner().invoke(app, ["workload", str(source), "-o", str(source)])
    assert "a job is YAML" in str(refused.exception) and json.loads(source.read_text()) == QWEN3


def test_null_shared_experts_are_none(job):
    assert "shared_add" in job(DEEPSEEK, tp=16)["sweeps"]
    assert "shared_add" not in job(DEEPSEEK | {"n_shared_experts": None}, tp=16)["sweeps"]
