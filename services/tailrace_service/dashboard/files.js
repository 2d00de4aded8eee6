// Taking a user's file, and choosing among the stored data sets.

import { call, pathOf, present, withQuery } from "./api.js";
import { details, field, fill, h, input, select } from "./dom.js";
import { counted } from "./format.js";
import { empty, problem } from "./parts.js";

// The last upload, so that it can be read again with other options.
let last = null;
const reading = {};

/** A file may be chosen here, or dropped anywhere on the page. */
export function dropZone(page, take) {
  const listen = (type, handle) =>
    addEventListener(type, (event) => (event.preventDefault(), handle(event)), {
      signal: page.signal,
    });
  const mark = (on) => document.body.classList.toggle("dragging", on);
  listen("dragover", () => mark(true));
  listen("dragleave", () => mark(false));
  listen("drop", ({ dataTransfer }) => {
    mark(false);
    if (dataTransfer.files.length) take(dataTransfer.files[0]);
  });
  const picker = h("input", { type: "file", ariaLabel: "Choose a file", title: "" });
  picker.onchange = () => {
    if (picker.files.length) take(picker.files[0]);
    picker.value = "";
  };
  return h("label.drop", "Drop a file, or ", h("b", "choose one"), picker);
}

/** From the file's name, and never one that is taken: a drop must not replace anybody's data. */
async function freeName(page, file) {
  const taken = new Set((await page.list("datasets")).map(({ name }) => name));
  const stem = file.name
    .replace(/(\.\w{1,7}){1,2}$/, "")
    .replace(/[^\w.-]+/g, "-")
    .replace(/^[^a-z\d]+|-$/gi, "");
  const first = stem.slice(0, 100) || "data";
  let name = first;
  for (let count = 2; taken.has(name); count++) name = `${first}-${count}`;
  return name;
}

/** Stores a file as a data set, and calls `done` with it. */
export function uploader(page, done) {
  const status = h("div.stack");
  const applies = () =>
    last ? `A change reads ${last.file.name} again.` : "For the file that you drop next.";
  const scope = h("p.hint", applies());
  const upload = async (file, name) => {
    last = { file, name };
    scope.textContent = applies();
    fill(status, h("p.hint", { role: "status" }, `Reading ${file.name}…`));
    try {
      name ??= await freeName(page, file);
      const stored = await call("PUT", withQuery(pathOf("datasets", name), present(reading)), {
        body: file,
      });
      last.name = name;
      if (!page.signal.aborted) done(stored);
    } catch (error) {
      fill(status, problem(error, again));
      options.open ||= error.status === 422;
    }
  };
  const again = () => last && upload(last.file, last.name);
  const set = (name) => (value) => ((reading[name] = value), again());
  const text = (name, label, placeholder) =>
    field(label, input(reading[name], set(name), { placeholder }));
  const among = (name, label, choices) =>
    field(label, select([["", "Detect"], ...choices], reading[name], set(name)));
  const options = details(
    "Reading options",
    scope,
    field(
      "Values",
      select(
        [
          ["", "As they are"],
          ["relative", "Returns of prices"],
          ["log", "Log returns of prices"],
          ["difference", "Differences"],
          ["counter", "Rates of a counter"],
        ],
        reading.changes,
        set("changes"),
      ),
    ),
    h(
      "div.two",
      among("date_order", "Dates", [
        ["dmy", "31/12/2024"],
        ["mdy", "12/31/2024"],
        ["ymd", "24/12/31"],
      ]),
      among("decimal", "Decimals", [
        [".", "1,234.5"],
        [",", "1.234,5"],
      ]),
      text("time_column", "Time column", "Detect"),
      text("sheet", "Sheet", "Detect"),
      text("missing", "Missing values", "-1, M"),
      text("where", "Only rows with", "site=12"),
    ),
  );
  options.open = Object.values(reading).some(Boolean);
  const fresh = (file) => {
    // Options that were meant for the file before must not change how this one is read.
    if (last) {
      for (const name of Object.keys(reading)) delete reading[name];
      for (const control of options.querySelectorAll("input, select")) control.value = "";
    }
    upload(file);
  };
  return [dropZone(page, fresh), status, options];
}

export const describeData = ({ kind, rows, columns }) =>
  kind === "grid"
    ? `A grid of ${counted(rows, "step")}`
    : `${counted(rows, "row")}, ${counted(columns.length, "column")}`;

export const datasetField = (datasets, chosen, onchange) =>
  field(
    "Data set",
    select(
      datasets.map(({ name }) => name),
      chosen.name,
      onchange,
    ),
    describeData(chosen),
  );

export const newestFirst = (records) =>
  records.toSorted((a, b) => b.created.localeCompare(a.created));

/** The one that the address names, or else `fallback`. A name that is gone is never swapped unseen. */
export const named = (page, kind, name, fallback) => name ? page.get(pathOf(kind, name)) : fallback;

/** The table that the address names, with controls to choose another. Without one, asks for a file. */
export async function chooseTable(page, title, text, suits) {
  const tables = newestFirst(await page.list("datasets")).filter(({ kind }) => kind === "table");
  const open = (name) => page.go({ dataset: name });
  const upload = uploader(page, ({ name }) => open(name));
  const fallback = tables.find(suits) ?? tables[0];
  const dataset = await named(page, "datasets", page.parameters.dataset, fallback);
  if (!dataset) return page.show(empty(title, text, upload));
  page.set({ dataset: dataset.name });
  return { dataset, controls: [datasetField(tables, dataset, open), upload] };
}

/** The data sets that hold all of `columns`. The one that trained `model` is marked `isSource`. */
export async function datasetsFor(page, model, columns) {
  const [datasets, jobs] = await Promise.all([page.list("datasets"), page.list("jobs")]);
  const source = jobs.find(
    (job) => job.request.name === model.name && job.version === model.version,
  )?.request.dataset;
  const holds = (data) =>
    columns.every((name) => data.columns.includes(name) || data.time_column === name);
  const fitting = newestFirst(datasets).filter((data) => data.kind === "table" && holds(data));
  return fitting.map((data) => ({ ...data, isSource: data.name === source }));
}

/** A data set's latest rows, oldest first, as a list of values for each of `columns` and for its times. */
export async function lastRows(page, dataset, columns, last) {
  const query = { last, columns: JSON.stringify(columns) };
  const found = await page.get(withQuery(`${pathOf("datasets", dataset)}/rows`, query));
  return new Map(found.columns.map((name, at) => [name, found.rows.map((row) => row[at])]));
}
