# The hooks run the tools that `make format` installs into .venv, so that requirements/lint.txt
# holds the only list of versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: cython-lint
        name: cython-lint
        # It looks for pycodestyle on the PATH.
        entry: sh -c 'PATH="$PWD/.venv/bin:$PATH" cython-lint "$@"' cython-lint
        language: system
        files: \.(pyx|pxd)$
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: ^(examples|include|python|src|tests/cuda_host)/.*\.(h|cc|cu|cuh)$
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(examples|python|tools)/.*\.pyi?$
        pass_filenames: false
