"""The examples that end each command's help."""

EXAMPLES = {
    "farm": (
        "farm init                         # write example jobs to configs/",
        "farm submit configs/first.yaml    # tune a matmul",
        "farm submit --help                # a command's options and examples",
    ),
    "init": ("farm init    # then try: farm submit configs/first.yaml",),
    "workload": (
        "farm workload config.json --batch 16 --tp 2 -o step.yaml",
        "farm workload kernel_details.csv -o step.yaml",
    ),
    "submit": (
        "farm submit configs/first.yaml",
        "farm submit job.yaml --dry-run     # count its trials first",
        "farm submit job.yaml --local --all",
    ),
    "cancel": ("farm cancel latest",),
    "run": (
        "farm run examples/triton_matmul.py",
        "farm run --explain --device A3 examples/softmax.py",
    ),
    "query": (
        'farm query "SELECT shape, tile, runtime_us FROM best"',
        "farm query --file mine.sql --format csv",
    ),
    "runs": ("farm runs",),
    "summary": (
        "farm summary                     # the latest run, on a screen or two",
        "farm summary latest~1 --all      # the run before it, in full",
        "farm summary --format csv",
    ),
    "explain": (
        "farm explain 8323c3abc8    # a trial that a summary names",
        "farm explain --op matmul --shape 1024x4096x4096 --dtype bfloat16",
    ),
    "source": ("farm source 57f28c208a -o kernel_files",),
    "compare": (
        "farm compare latest~1 latest --threshold 2%",
        "farm compare latest --by loop_order",
    ),
    "compile": ("farm compile --top 3",),
    "export": (
        "farm export --top 1 --format triton    # configs to paste",
        "farm export --top 3 --format script > board.py",
    ),
    "dispatch": (
        "farm dispatch --over m --within 5%",
        "farm dispatch --over m --format python > choose.py",
    ),
    "roofline": (
        "farm roofline -o roofs    # of the latest run",
        "farm roofline -o roofs -- examples/softmax.py",
    ),
    "report": ("farm report -o report.html",),
    "validate": ("farm validate times.csv", "farm validate kernel_details.csv --device 910B3"),
    "calibrate": ("farm calibrate times.csv -o my_board.yaml",),
    "rm": ("farm rm latest",),
    "compact": ("farm compact --store farm-results",),
    "ops": ("farm ops", "farm ops --format json"),
    "devices": (
        "farm devices",
        "farm devices A3                     # one family",
        "farm devices 910B4 --format json    # all the constants of one chip",
    ),
    "compilers": ("farm compilers", "farm compilers install triton"),
    "compilers install": ("farm compilers install pypto",),
}


def epilog(command: str) -> str:
    """The first line keeps Click from joining the others into a paragraph."""
    examples = EXAMPLES[command]
    heading = "Examples:" if examples[1:] else "Example:"
    return "\n".join(["\b", heading, *(f"  {example}" for example in examples)])
