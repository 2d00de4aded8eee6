from reference.pages import FOLDER, PAGES

FOLDER.mkdir(exist_ok=True)
for file, write in PAGES.items():
    (FOLDER / file).write_text(write(), encoding="utf-8")
