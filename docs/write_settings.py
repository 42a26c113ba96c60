"""Print `docs/settings.md` from the spec's own definitions: python docs/write_settings.py > docs/settings.md"""

import json

from zerorl.spec.run import RunSpec, spec_fields

print(
    "# Settings\n\n"
    "A spec file nests these keys or writes them with dots. `--set KEY=VALUE` changes one, and an empty value clears\n"
    "an optional one. The defaults apply where a preset or a file is silent. A spec file holds 1 MB at most.\n\n"
    "| Key | Default | Meaning |\n|---|---|---|"
)
defaults = RunSpec().flat()
for key, info in spec_fields():
    default = "" if defaults[key] in (None, [], {}) else "`" + json.dumps(defaults[key]).replace('"', "") + "`"
    print(f"| `{key}` | {default} | {info.description} |")
