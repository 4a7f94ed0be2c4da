# Copy to .github/workflows/. The job's `study` is a server's URL, and its `output` is "out".
# A study's folder must never be in the repository: each checkout would start with a fresh budget.
# Paste the server's tls.crt into the repository's variable DASKHOLDOUT_CA, unless a public authority signed it.
name: Evaluate
on:
  schedule:
    - cron: "30 2 * * *"
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  evaluate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # Your own requirements, daskholdout among them. Train and `dh.export` your models after this step.
      - run: pip install -r requirements.txt
      - name: Trust the server's certificate
        if: ${{ vars.DASKHOLDOUT_CA != '' }}
        run: |
          printf '%s\n' "$CERTIFICATE" > "$RUNNER_TEMP/daskholdout-ca.crt"
          echo "DASKHOLDOUT_CA_FILE=$RUNNER_TEMP/daskholdout-ca.crt" >> "$GITHUB_ENV"
        env:
          CERTIFICATE: ${{ vars.DASKHOLDOUT_CA }}
      - run: daskholdout run job.toml
        env:
          DASKHOLDOUT_TOKEN: ${{ secrets.DASKHOLDOUT_TOKEN }}
      - if: ${{ !cancelled() && hashFiles('out/summary.md') != '' }}
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: evaluation
          path: out/
