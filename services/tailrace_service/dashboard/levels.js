// Return levels of one column, with a threshold that can be moved.

import { pathOf, present } from "./api.js";
import { args, codeCard, curl, python } from "./code.js";
import { button, details, field, fill, h, input, numberInput, select } from "./dom.js";
import { chooseTable } from "./files.js";
import { numbers, rounded } from "./format.js";
import { empty, tailField } from "./parts.js";
import { reportView } from "./report.js";

const METHODS = [
  ["", "Automatic"],
  ["gpd", "Peaks over a threshold (GPD)"],
  ["gev", "Block maxima (GEV)"],
  ["gumbel", "Gumbel"],
  ["glo", "Generalised logistic"],
  ["lp3", "Log-Pearson III"],
];
const QUESTIONS = {
  return_period_of: { label: "Return period of", placeholder: "A value", call: "return_period" },
  value_at_risk: { label: "Value at risk at", placeholder: "0.99", call: "value_at_risk" },
  expected_shortfall: {
    label: "Expected shortfall at",
    placeholder: "0.975",
    call: "expected_shortfall",
  },
};
const FEWEST_PEAKS = 25;
const STEPS = 100;

export default async function levels(page) {
  const chosen = await chooseTable(
    page,
    "How high is the 100-year level?",
    "Start with a file of measurements: CSV, Excel, Parquet or an agency's download, as it came.",
    (data) => data.time_column,
  );
  if (!chosen) return;
  const { dataset } = chosen;
  const { columns, probabilities } = await page.get(`${pathOf("datasets", dataset.name)}/columns`);
  const measured = columns.filter(({ kind }) => kind === "measurement");
  const names = [...measured, ...columns.filter((column) => !measured.includes(column))].map(
    ({ name }) => name,
  );
  const asked = page.parameters;
  page.set({ column: asked.column ?? names[0] });

  const [report, code] = [reportView("Method"), h("div")];
  const threshold = thresholdControl((value) => change({ threshold: value }));
  const { node, refresh, change } = page.region(
    "Fitting. The first fit after installing compiles for a while.",
    async (answer, isStale) => {
      if (
        !(
          dataset.time_column ||
          asked.observations_per_year ||
          asked.distribution ||
          asked.threshold
        )
      ) {
        return fill(answer, askWhatValuesAre(page));
      }
      const { settings, query, questions } = request(asked);
      const body = { ...settings, ...query, ...questions };
      const found = await page.post("v1/return-levels/report", { ...body, figures: "first" });
      if (!code.isConnected) fill(answer, report.nodes, code);
      const column = columns.find(({ name }) => name === asked.column);
      if (!isStale()) threshold.show(found.result.fit.threshold, asked, column, probabilities);
      const { periods, ...more } = query;
      fill(
        code,
        codeCard({
          curl: curl("POST", "v1/return-levels", { body }),
          python: python(
            `fit = client.fit(${args([], settings)})`,
            `fit.return_level(${args(periods ? [periods] : [], more)})`,
            ...Object.entries(questions).map(([name, values]) =>
              `fit.${QUESTIONS[name].call}(${args([values])})`
            ),
          ),
        }),
      );
      diagnose(body);
      await report.show(found);
    },
  );

  // The other figures follow once the controls have come to rest.
  let waiting;
  function diagnose(body) {
    clearTimeout(waiting);
    report.others.classList.add("stale");
    const mine = (waiting = setTimeout(async () => {
      const rest = await page
        .post("v1/return-levels/report", { ...body, figures: "rest" })
        .catch(() => ({ figures: [] }));
      if (mine !== waiting || page.signal.aborted) return;
      report.others.classList.remove("stale");
      await report.drawOthers(rest.figures);
    }, 350));
  }

  const refit = (name) => (value) => {
    threshold.node.hidden = true;
    change({ [name]: value, threshold: null });
  };
  const set = (name) => (value) => change({ [name]: value });
  page.split(
    "Return levels",
    "How high, once in so many years?",
    [
      chosen.controls,
      field("Column", select(names, asked.column, refit("column"))),
      tailField("Extremes", asked.tail, refit("tail")),
      field("Method", select(METHODS, asked.distribution, refit("distribution"))),
      threshold.node,
      !dataset.time_column &&
      field(
        "Values per year",
        numberInput(asked.observations_per_year, set("observations_per_year"), {
          placeholder: "365 if daily",
        }),
      ),
      h(
        "div.two",
        field("Periods", input(asked.periods, set("periods"), { placeholder: "10, 100" })),
        field(
          "Confidence",
          select(
            [
              [0.8, "80%"],
              [0.9, "90%"],
              [0.95, "95%"],
              [0.99, "99%"],
            ],
            asked.confidence ?? 0.95,
            set("confidence"),
          ),
        ),
      ),
      Object.assign(
        details(
          "More questions",
          Object.entries(QUESTIONS).map(([name, { label, placeholder }]) =>
            field(label, input(asked[name], set(name), { placeholder }))
          ),
        ),
        { open: Object.keys(QUESTIONS).some((name) => asked[name]) },
      ),
    ],
    node,
  );
  refresh();
}

function request({
  dataset,
  column,
  tail,
  distribution,
  threshold,
  observations_per_year,
  periods,
  confidence,
  ...others
}) {
  const number = (text) => (text == null || text === "" ? null : numbers(String(text))[0]);
  return {
    settings: present({
      dataset,
      column,
      tail,
      distribution,
      threshold: number(threshold),
      observations_per_year: number(observations_per_year),
    }),
    query: present({ periods: periods ? numbers(periods) : null, confidence: number(confidence) }),
    questions: Object.fromEntries(
      Object.keys(QUESTIONS).filter((name) => others[name])
        .map((name) => [name, numbers(others[name])]),
    ),
  };
}

function askWhatValuesAre(page) {
  const option = (text, changes, kind) =>
    button(text, () => page.go({ ...page.parameters, ...changes }), kind);
  return empty(
    "These values have no dates",
    "Say what one value is, so that periods can be counted in years.",
    h(
      "div.row",
      option("A day", { observations_per_year: 365 }),
      option("A trading day", { observations_per_year: 252 }),
      option("An hour", { observations_per_year: 8766 }),
      option("A year's extreme", { distribution: "gev" }),
      option("Just count observations", { distribution: "gpd" }),
    ),
  );
}

/** A slider from well inside the data to where few peaks are left, with a box for exact values. */
function thresholdControl(onchange) {
  const slider = h("input", { type: "range", ariaLabel: "Threshold" });
  const box = numberInput("", onchange, { ariaLabel: "Threshold value" });
  const reset = button("Choose for me", () => onchange(null), "link");
  const hint = h("span.hint", "Chosen from the data");
  slider.oninput = () => onchange(box.value = slider.value);
  const node = h(
    "div.field",
    { hidden: true },
    h("div.row.apart", h("span.label", "Threshold"), reset, hint),
    slider,
    box,
  );

  function show(value, asked, column, probabilities) {
    const wasHidden = node.hidden;
    node.hidden = value === undefined;
    reset.hidden = !(hint.hidden = Boolean(asked.threshold));
    if (node.hidden) return;
    if (wasHidden) {
      const beyond = (chance) => (asked.tail === "lower" ? chance : 1 - chance);
      const usable = (chance) => beyond(chance) * column.count >= FEWEST_PEAKS;
      const near = (chance) => beyond(chance) <= (column.count > 2000 ? 0.25 : 0.5);
      const ends = [
        value,
        ...(column?.quantiles ?? []).filter(
          (_, at) => usable(probabilities[at]) && near(probabilities[at]),
        ),
      ];
      const [low, high] = [Math.min(...ends), Math.max(...ends)];
      const step = 10 ** Math.floor(Math.log10((high - low || Math.abs(value) || 1) / (STEPS / 2)));
      const [min, max] = [Math.floor(low / step), Math.ceil(high / step)].map((steps) =>
        rounded(steps * step, 12)
      );
      Object.assign(slider, { min, max, step });
    }
    slider.value = value;
    box.value = asked.threshold || rounded(value, 6);
  }
  return { node, show };
}
