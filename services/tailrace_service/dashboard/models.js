// Published models: a version's card, two versions side by side, and promotion.

import { call, download, pathOf } from "./api.js";
import { args, codeCard, curl, python } from "./code.js";
import { fill, h } from "./dom.js";
import { named } from "./files.js";
import { brief, counted, moment } from "./format.js";
import { link } from "./page.js";
import { action, badge, empty, listItem, table, tableCard } from "./parts.js";
import { figureGrid } from "./plot.js";
import { reportView } from "./report.js";

const USES = {
  anomaly: ["score", "Score a file"],
  quantile: ["quantiles", "Draw quantiles"],
  scenario: ["scenarios", "Draw scenarios"],
};
const VERSIONS_LISTED = 8;

const verdict = ({ validation }) =>
  validation.passed ? badge("passed", "good") : badge("failed", "bad");

export default async function models(page) {
  const all = await page.list("models");
  const live = await named(page, "models", page.parameters.model ?? all[0]?.name);
  if (!live) {
    const text =
      "A model learns from a table or a grid, and then scores rows, gives quantiles or draws scenarios.";
    return page.show(
      empty(
        "No models yet",
        text,
        h("div", h("a.button.primary", { href: link("train") }, "Train one")),
      ),
    );
  }
  const [name, shown] = [live.name, Number(page.parameters.version ?? live.live)];
  const compared = Number(page.parameters.compare) || null;
  page.set({ model: name });
  const pathTo = (version) => pathOf("models", `${name}@${version}`);

  const { node, refresh } = page.region("Opening the card", async (answer) => {
    const wanted = new Set([
      ...live.versions.slice(-VERSIONS_LISTED),
      live.live,
      shown,
      compared ?? shown,
    ]);
    const [versions, reports] = await Promise.all([
      Promise.all([...wanted].sort((a, b) => b - a).map((version) => page.get(pathTo(version)))),
      Promise.all(
        [shown, compared].filter(Boolean).map((version) => page.get(`${pathTo(version)}/report`)),
      ),
    ]);
    const code = codeCard({
      curl: curl("GET", pathTo(shown)),
      python: python(`client.model(${args([`${name}@${shown}`])}).description`),
    });
    const head = versionsCard(page, live, versions, shown, compared);
    if (compared) {
      const figures = h("div.pair");
      const pair = [shown, compared].map((number) =>
        versions.find(({ version }) => version === number)
      );
      fill(answer, head, comparison(pair), figures, code);
      const titled = reports.flatMap(({ figures: own, version }) =>
        own.map((figure, at) => ({ ...figure, at, title: `${figure.title}, version ${version}` }))
      );
      return figureGrid(figures)(titled.sort((a, b) => a.at - b.at));
    }
    const report = reportView(`Version ${shown}`);
    fill(answer, head, report.nodes, code);
    report.show(reports[0])?.then(() => report.drawOthers(reports[0].figures.slice(1)));
  });
  const items = all.map((model) =>
    listItem(
      link("models", { model: model.name }),
      model.name === name,
      model.name,
      verdict(model),
      `${model.task} · ${model.method} · version ${model.live}`,
    )
  );
  page.split("Models", "Judged on rows they never saw.", h("div.list", items), node);
  refresh();
}

function versionsCard(page, model, versions, shown, compared) {
  const [name, status] = [model.name, h("div.stack")];
  const promote = (version) => async () => {
    await call("PUT", `${pathOf("models", name)}/live`, { body: { version } });
    page.go({ model: name, version });
  };
  const rows = versions.map((found) => {
    const { version } = found;
    const verb = version > model.live ? "Promote" : "Roll back";
    const step = version !== model.live && action(verb, status, promote(version), "small");
    if (step) step.ariaLabel = `${verb} ${version > model.live ? "" : "to "}version ${version}`;
    const compare = {
      href: link("models", { model: name, version: shown, compare: version }),
      ariaLabel: `Compare with version ${version}`,
    };
    return [
      h("a", { href: link("models", { model: name, version }) }, `Version ${version}`),
      found.method,
      brief(found.training_rows),
      moment(found.created),
      verdict(found),
      h(
        "div.row",
        step || badge("live", "info"),
        ![shown, compared].includes(version) && h("a", compare, "Compare"),
      ),
    ];
  });
  const [view, use] = USES[model.task] ?? [];
  const reference = shown === model.live ? name : `${name}@${shown}`;
  const save = () =>
    download(`${name}-${shown}.html`, "GET", `${pathOf("models", `${name}@${shown}`)}/card`);
  const older = model.versions.length - versions.length;
  return h(
    "section.card.stack",
    h(
      "div.row.apart",
      h("div.row", h("p.headline", name), badge(model.task)),
      h(
        "div.row",
        action("Save the card", status, save),
        h(
          "a.button",
          { href: link("train", { name, task: model.task, target: model.settings.target }) },
          "Train again",
        ),
        view && h("a.button.primary", { href: link(view, { model: reference }) }, use),
      ),
    ),
    table(["Version", "Method", "Rows", "Trained", "Checks", ""], rows, {
      label: "Versions",
      words: true,
      main: versions.findIndex(({ version }) => version === shown),
    }),
    older > 0 &&
      h(
        "p.hint",
        `And ${counted(older, "older version")}: put its number in the address as version=N.`,
      ),
    status,
  );
}

/** Every check and figure of both versions, and the settings in which they differ. */
function comparison(pair) {
  const rows = (read, keep = () => true) => {
    const both = pair.map((model) => new Map(read(model)));
    const names = new Set(both.flatMap((found) => [...found.keys()]));
    return [...names]
      .map((name) => [name.replaceAll("_", " "), ...both.map((found) => found.get(name) ?? "–")])
      .filter(keep);
  };
  const check = ({ name, observed, expected, passed }) => [
    name,
    h(
      "div.row",
      `${brief(observed)}, expected ${brief(expected, 3)}`,
      verdict({ validation: { passed } }),
    ),
  ];
  const headers = (first) => [first, ...pair.map(({ version }) => `Version ${version}`)];
  const settings = (model) =>
    Object.entries({
      method: model.method,
      rows: model.training_rows,
      data: model.data_sha256.slice(0, 8),
      ...model.settings,
    }).map(([name, value]) => [
      name,
      typeof value === "object" ? JSON.stringify(value).slice(0, 60) : brief(value),
    ]);
  const figures = ({ validation }) =>
    Object.entries(validation.figures).map(([name, value]) => [name, brief(value, 3)]);
  return [
    tableCard(
      "Checks on held-out rows",
      headers("Count of"),
      rows(({ validation }) => validation.checks.map(check)),
    ),
    h(
      "div.pair",
      tableCard(
        "What differs",
        headers("Setting"),
        rows(settings, ([, a, b]) => a !== b),
      ),
      tableCard("Figures", headers("Figure"), rows(figures)),
    ),
  ];
}
