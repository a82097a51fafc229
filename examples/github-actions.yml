# Copy to .github/workflows/deploy.yml. It expects a committed voicebench.toml that names the suite
# and the backend, a voicebench-baseline.json, and this line in requirements.txt:
#   pytest-voicebench[local] @ git+URL
name: Deploy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      VOICEBENCH_CACHE_DIR: ${{ github.workspace }}/.voicebench-cache
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - name: Keep models, speech and verdicts between runs
        uses: actions/cache@v4
        with:
          path: .voicebench-cache
          key: voicebench-${{ github.run_id }}
          restore-keys: voicebench-
      - name: Gate on the baseline
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # Naming the baseline makes a missing one an error.
        run: >-
          pytest --voicebench --voicebench-baseline=voicebench-baseline.json
          --voicebench-budget=5 --voicebench-max-time=1200
          --voicebench-out=voicebench-run --voicebench-html=voicebench-run/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: voicebench
          path: voicebench-run

  deploy:
    needs: gate
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - run: ./deploy.sh
