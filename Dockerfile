FROM python:3.11-slim

# An index with a CPU build of torch saves several gigabytes of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL

# Ray reports no usage, and leaves a kernel that eats memory to the farm, which knows its trial.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    RAY_memory_monitor_refresh_ms=0 \
    FARM_STORE=/results

# Without that file in its home, a Ray head asks the clouds' metadata addresses where it runs.
RUN useradd --create-home --uid 1000 farm \
    && echo '{}' > /home/farm/ray_bootstrap_config.yaml \
    && install -d -o farm -g farm /results /jobs

COPY . /opt/npu-farm
RUN cd /opt/npu-farm && pip install --no-cache-dir --constraint constraints.txt .

USER farm
WORKDIR /jobs
# Compile the simulator once, and not in every container.
RUN python -m farm.device_sim.precompile

CMD ["farm", "--help"]
