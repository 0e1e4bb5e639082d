site_name: milrun
site_dir: build/site
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - Start: [index.md, tutorial.md, verdicts.md, glossary.md, installing.md]
  - How to:
      - how-to/classifier.md
      - how-to/detector.md
      - how-to/embeddings.md
      - how-to/speech.md
      - how-to/language-model.md
      - how-to/executorch.md
  - Guides: [converting.md, data-sets.md, device.md, files.md, sweep.md]
  - Reference: [python.md, commands.md, json.md, rules.md, ops.md, converter-bugs.md]
  - Inside: [architecture.md, real-models.md, performance.md]
