"""Jobs from models' configurations. Their weights must add up to the published sizes."""

import json
import re
import subprocess
import sys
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
GPT_OSS = model("gpt_oss", 36, 2880, 64, 8, 2880, 201088, head_dim=64, sliding_window=128)
GPT_OSS |= {"num_local_experts": 128, "num_experts_per_tok": 4}
SPARSE = DEEPSEEK | {"model_type": "deepseek_v32", "index_topk": 2048, "index_n_heads": 64}
HYBRID = model("qwen3_next", 48, 2048, 16, 2, 5120, 151936, head_dim=256)
HYBRID |= experts("num_experts", 512, 10, 512) | {"shared_expert_intermediate_size": 512}
HYBRID |= {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
SCOUT = model("llama4_text", 48, 5120, 40, 8, 8192, 202048, attention_chunk_size=8192)
SCOUT |= {"num_local_experts": 16, "num_experts_per_tok": 1}
BERT = model("bert", 12, 768, 12, None, 3072, 30522, architectures=["BertModel"])
MAMBA = model("mamba", 64, 2560, None, None, 5120, 50280, state_size=16)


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
        (GPT_OSS, 116.8),
        (HYBRID, 79.7),
    ],
)
def test_the_weights_add_up_to_the_published_size(job, config, billions, tokens):
    found = matrices(job(config, tokens=tokens))
    weights = sum(sweep["count"] * count * k * n for sweep, (count, _, k, n) in found)
    embedding = config["vocab_size"] * config["hidden_size"]
    assert round((weights + embedding) / 1e9, 1) == billions


@pytest.mark.parametrize(
    "model_type",
    [
        *("deepseek_v4", "gemma4_text", "glm_moe_dsa", "glm4_moe", "gpt2", "llama4_text"),
        *("minimax", "minimax_m2", "mimo_v2_flash", "nemotron_h", "opt", "phi3", "qwen3_5"),
    ],
)
def test_the_products_hold_every_weight_of_the_librarys_own_model(job, model_type):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(model_type)
    found = matrices(job(json.loads(config.to_json_string(use_diff=False))))
    with torch.device("meta"):
        built = transformers.AutoModelForCausalLM.from_config(config)
    own = sum(
        weight.numel()
        for name, weight in built.named_parameters(remove_duplicate=False)
        if weight.dim() > 1 and not re.search("embed|wte|wpe|conv1d|bias", name)
    )
    assert sum(sweep["count"] * count * k * n for sweep, (count, _, k, n) in found) == own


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
        "first_norm": ("rms_norm_quant", 1, 16, 5120),
        "residual_norm": ("add_rms_norm_quant", 127, 16, 5120),
        "float_norm": ("add_rms_norm", 1, 16, 5120),
        "all_reduce": ("all_reduce", 128, 16, 5120),
        "qkv_proj": ("quant_matmul", 64, 16, 5120, 2560),
        "qk_norm_rope": ("qk_norm_rope", 64, 16, 18, 128),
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
    assert sweeps["all_reduce"]["params"] == {"cards": 4}


@pytest.mark.parametrize(
    ("flags", "up_shape", "cards"),
    [
        ({"tp": 8}, [256, 256, 7168, 512], None),
        ({"tp": 8, "ep": 8}, [32, 32, 7168, 4096], 8),
        ({"tp": 8, "ep": 2}, [128, 128, 7168, 1024], 2),
        ({"tp": 4, "ep": 16}, [16, 64, 7168, 4096], 16),  # four groups send 256 rows each
    ],
)
def test_experts_are_dealt_out_whole_and_their_tokens_exchanged(job, flags, up_shape, cards):
    sweeps = job(DEEPSEEK, batch=32, **flags)["sweeps"]
    assert sweeps["experts_gate_up_proj"]["shapes"] == [up_shape]
    assert sweeps["experts_gate_up_proj"]["params"] == {"swiglu": True, "group_sizes": "random"}
    exchanges = [
        (sweep["count"], sweep["shapes"], sweep["params"])
        for sweep in sweeps.values()
        if sweep["op"] == "all_to_all"
    ]
    assert exchanges == [(58, [[up_shape[1], 7168]], {"cards": cards})] * 2 * bool(cards)


def test_only_deepseeks_kind_of_router_is_float32(job):
    dtypes = [job(config)["sweeps"]["router"]["dtypes"] for config in (DEEPSEEK, QWEN3_MOE)]
    assert dtypes == ["float32", "bfloat16"]


def attentions(data):
    return {
        name: (sweep["count"], sweep["shapes"][0], sweep.get("params", {}).get("window"))
        for name, sweep in data["sweeps"].items()
        if sweep["op"] == "attention"
    }


def test_only_sliding_layers_have_a_window_and_only_if_it_hides_keys(job):
    assert attentions(job(GPT_OSS)) == {
        "sliding_attention": (18, [1, 64, 1, 4096, 64], 127),  # and the query's own key
        "full_attention": (18, [1, 64, 1, 4096, 64], None),
    }
    assert attentions(job(GPT_OSS, context=128)) == {"attention": (36, [1, 64, 1, 128, 64], None)}
    assert attentions(job(MIXTRAL | {"sliding_window": 512}))["attention"][2] == 511
    listed = attentions(job(MIXTRAL | {"sliding_window": [None, 512, 512, 512]}))
    assert [(count, window) for count, _, window in listed.values()] == [(8, None), (24, 511)]
    assert attentions(job(QWEN2))["attention"][2] is None  # its window is switched off


def test_each_chunk_of_a_request_attends_alone(job):
    # Tokens 8,000 to 24,999 are 192 of the first chunk, two whole ones, and 424 of the fourth.
    found = attentions(job(SCOUT, tokens=17000, context=25000))
    assert sorted((count, shape) for count, shape, _ in found.values()) == [
        (12, [1, 40, 17000, 25000, 128]),
        (36, [1, 40, 192, 8192, 128]),
        (36, [1, 40, 424, 424, 128]),
        (36, [2, 40, 8192, 8192, 128]),
    ]


def test_linear_layers_get_the_delta_rule_and_keep_a_state_in_place_of_keys(job, saved):
    data = job(HYBRID, tp=4, batch=64, context=32768)
    rule = data["sweeps"]["delta_rule"]
    assert (rule["count"], rule["shapes"]) == (36, [[64, 8, 1, 128, 128]])
    assert rule["params"] == {"key_heads": 4} and "untimed" not in data
    assert attentions(data) == {"attention": (12, [64, 4, 1, 32768, 256], None)}
    # 12 layers of 2 × 256 values of 2 B for each key, and 36 states of 8 × 128 × 128 of 4 B.
    text = farm.workload(saved(HYBRID), tp=4, batch=64, context=32768).text
    assert "25.1 GiB of cache" in " ".join(text.replace("#", "").split())


def test_a_layer_with_no_op_has_its_projections_and_is_named(job):
    data = job(MAMBA)
    assert data["untimed"] == ["MambaMixer in 64 layers"]
    assert data["sweeps"]["mixer_in_proj"]["shapes"] == [[1, 2560, 10240]]
    sweeps = job(MAMBA, tp=2)["sweeps"]
    assert sweeps["mixer_out_proj"]["shapes"] == [[1, 2560, 2560]]
    assert sweeps["all_reduce"]["count"] == 64


def test_heads_with_a_size_of_their_own_need_not_divide_the_hidden_size(job):
    sweeps = job(LLAMA | {"num_attention_heads": 24, "head_dim": 128})["sweeps"]
    assert sweeps["o_proj"]["shapes"] == [[1, 24 * 128, 8192]]


def test_experts_that_share_their_matrices_are_still_experts(job):
    config = {"model_type": "dbrx", "d_model": 512, "n_heads": 4, "n_layers": 2, "vocab_size": 99}
    config["attn_config"] = {"kv_n_heads": 2, "rope_theta": 1e4}
    config["ffn_config"] = {"ffn_hidden_size": 768, "moe_num_experts": 16, "moe_top_k": 4}
    assert job(config)["sweeps"]["experts_down_proj"]["shapes"] == [[16, 4, 768, 512]]


def test_a_class_that_the_library_lacks_gets_a_warning(saved):
    [note] = farm.workload(saved(BERT | {"architectures": ["OwnBert"]})).notes
    assert "no OwnBert" in note


def test_a_hybrid_without_experts_needs_none_of_their_keys(job):
    config = model("nemotron_h", 4, 1024, 8, 2, 4096, 1000, hybrid_override_pattern="M-M*")
    assert job(config)["untimed"] == ["NemotronHMamba2Mixer in 2 layers"]


def test_an_encoder_reads_all_its_tokens_at_once_and_has_no_cache(job):
    sweeps = job(BERT, batch=8)["sweeps"]
    assert {name: (sweep["count"], *sweep["shapes"][0]) for name, sweep in sweeps.items()} == {
        "norm": (25, 4096, 768),
        "residual_add": (24, 4096, 768),
        "qkv_proj": (12, 4096, 768, 2304),
        "attention": (12, 8, 12, 512, 512, 64),
        "o_proj": (12, 4096, 768, 768),
        "up_proj": (12, 4096, 768, 3072),
        "gelu": (12, 4096, 3072),
        "down_proj": (12, 4096, 3072, 768),
        "pooler_dense": (1, 8, 768, 768),
    }
    assert "params" not in sweeps["attention"]
    tagger = job(BERT | {"architectures": ["BertForTokenClassification"]})
    assert tagger["sweeps"]["classifier"]["shapes"] == [[512, 768, 2]]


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
    sweeps = job(SPARSE, tp=8, tokens=tokens, context=context)["sweeps"]
    assert sweeps["attention"]["shapes"] == [[1, 16, tokens, keys, 576]]
    assert "causal" not in sweeps["attention"]["params"]
    assert sweeps["indexer"]["shapes"] == [[1, 64, tokens, context, 128]]  # on every card
    assert sweeps["indexer"]["params"]["top_k"] == 2048


@pytest.mark.parametrize("tokens", [1, 2048])
def test_sparse_attention_is_dense_up_to_its_cap(job, tokens):
    sparse, dense = (job(config, tokens=tokens, context=2048) for config in (SPARSE, DEEPSEEK))
    assert sparse["sweeps"]["attention"] == dense["sweeps"]["attention"]


@pytest.mark.parametrize(
    "changed",
    [
        {"model_type": "kimi_k2"},
        {"model_type": "renamed", "architectures": ["DeepseekV3ForCausalLM"]},
        {"hidden_size": "7168", "num_hidden_layers": 61.0, "routed_scaling_factor": 2},
        {"rope_scaling": {"type": "unheard_of"}, "torch_dtype": "auto", "pad_token_id": 10**6},
        {"hidden_act": "swiglu", "problem_type": "odd", "architectures": 5},
        {"attention_bias": 0, "moe_layer_freq": 1, "tie_word_embeddings": None},
    ],
)
def test_a_file_as_people_write_it_gives_the_same_sweeps(job, changed):
    assert job(DEEPSEEK | changed)["sweeps"] == job(DEEPSEEK)["sweeps"]


def test_a_model_may_be_cut_to_its_first_layers(job):
    kinds = ["sliding_attention", "full_attention"] * 18
    found = attentions(job(GPT_OSS | {"layer_types": kinds, "num_hidden_layers": 3}))
    assert [count for count, *_ in found.values()] == [2, 1]


_WATCHED = """
import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit(3))
import farm, farm.cli
assert "transformers" not in sys.modules
print(farm.workload(sys.argv[1]).text)
"""


def test_nothing_is_fetched_and_no_code_beside_the_file_is_run(saved, tmp_path):
    # Importing this model's module would ask the hub for a kernel.
    config = {"model_type": "gpt_neo", "hidden_size": 64, "num_heads": 2, "vocab_size": 99}
    config |= {"num_layers": 2, "attention_types": [[["global"], 2]]}
    config |= {"auto_map": {"AutoConfig": "own.Config"}, "_attn_implementation": "someone/kernel"}
    (tmp_path / "own.py").write_text("raise SystemExit(4)")
    command = [sys.executable, "-c", _WATCHED, saved(config)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "") and "lm_head" in ran.stdout


def test_layers_without_experts_are_counted_as_dense(job):
    sweeps = job(QWEN3_MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]})["sweeps"]
    assert (sweeps["router"]["count"], sweeps["down_proj"]["count"]) == (23, 25)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (QWEN2, {"quant": "w4a16", "tokens": 77, "context": 300}),
        (MIXTRAL, {"tp": 8, "batch": 3}),
        (DEEPSEEK, {"tp": 16, "ep": 16, "quant": "w8a8", "device": "ascend910b4"}),
        (HYBRID, {"tp": 2, "tokens": 300, "target": "pypto"}),
        (SPARSE, {"tp": 8, "target": "triton"}),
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


def test_a_nested_config_may_leave_usual_sizes_out_but_they_are_named(saved):
    found = farm.workload(saved({"model_type": "llava", "text_config": {"vocab_size": 32064}}))
    assert "hidden_size 4,096" in found.remarks[0] and "[[1, 4096, 32064]]" in found.text


@pytest.mark.parametrize(
    ("place", "flags", "name"),
    [
        ("Qwen--Qwen3-32B_config.json", {}, "Qwen--Qwen3-32B_decoding_context4096"),
        ("Qwen3-32B/config.json", {"tokens": 128, "tp": 2}, "Qwen3-32B_prefill_tp2_tokens128"),
        ("models--Qwen--Big/snapshots/9a1f/config.json", {"tokens": 2}, "Big_prefill_tokens2"),
        (
            "work/config.json",
            {"batch": 8, "context": 99, "quant": "w8a8", "device": "ascend910b1"},
            "qwen3-32.8b_decoding_batch8_context99_w8a8_ascend910b1",
        ),
    ],
)
def test_a_job_is_named_after_its_model_and_options(saved, tmp_path, place, flags, name):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    assert f"\nname: {name}\n" in farm.workload(saved(QWEN3, place), **flags).text


@pytest.mark.parametrize(
    ("config", "flags", "word", "is_named"),
    [
        (LLAMA, {}, "routing", False),
        (MIXTRAL, {}, "routing", True),
        (SPARSE, {}, "sparse attention", True),
        (BERT, {}, "KV cache", False),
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
        (LLAMA | {"model_type": "lama"}, {}, "model_type: .* no language model of the type 'lama'"),
        ({"model_type": "resnet"}, {}, "no language model of the type 'resnet'"),
        ({"model_type": "t5"}, {}, "an encoder and a decoder"),
        ({}, {}, "model_type: the key is missing"),
        ([], {}, "one object in braces"),
        (QWEN3 | {"hidden_size": None}, {}, "hidden_size: the key is missing"),
        (QWEN3 | {"intermediate_size": None}, {}, "intermediate_size: the key is missing"),
        ({"text_config": LLAMA | {"vocab_size": -1}}, {}, "text_config.vocab_size: expected a wh"),
        (LLAMA | {"num_hidden_layers": 10**8}, {}, "num_hidden_layers: .* the limit is 1,024"),
        (LLAMA | {"num_attention_heads": 60}, {}, "cannot build a llama model .* multiple"),
        (LLAMA | {"num_key_value_heads": 7}, {}, "num_key_value_heads: 7 does not divide"),
        (
            {key: QWEN2[key] for key in QWEN2 if "key_value" not in key},
            {},
            "num_key_value_heads: the key is missing",
        ),
        (QWEN3 | {"head_dim": None}, {}, "head_dim: the key is missing"),
        (LITE | {"first_k_dense_replace": None}, {}, "first_k_dense_replace: the key is missing"),
        (LLAMA, {"ep": 2}, "--ep deals out experts"),
        (MIXTRAL, {"ep": 3}, "--ep 3 does not divide the model's 8 experts"),
        (QWEN2_MOE, {"tp": 4, "ep": 6}, "neither a multiple nor a divisor"),
        (BERT, {"tokens": 8, "context": 64}, "an encoder, which has no cache"),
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
    assert load_job(output).name == 'my "model": #1\n_decoding_tp4_context4096'
    refused = CliRunner().invoke(app, ["workload", str(source), "-o", str(source)])
    assert "a job is YAML" in str(refused.exception) and json.loads(source.read_text()) == QWEN3


def test_null_shared_experts_are_none(job):
    assert "shared_add" in job(DEEPSEEK, tp=16)["sweeps"]
    assert "shared_add" not in job(DEEPSEEK | {"n_shared_experts": None}, tp=16)["sweeps"]
