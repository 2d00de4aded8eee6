// The form that starts a training job.

import { call, present } from "./api.js";
import { args, codeCard, curl, python } from "./code.js";
import { details, field, fill, h, input, select } from "./dom.js";
import { datasetField, named, newestFirst, uploader } from "./files.js";
import { numbers, sentence } from "./format.js";
import { followJobs } from "./jobs.js";
import { action, empty } from "./parts.js";

const TASKS = {
  anomaly: ["Find anomalies", "How unusual is each row, and why?"],
  quantile: ["Extreme quantiles", "How far can one column go, given the others?"],
  scenario: ["Generate scenarios", "What else could happen, rare events included?"],
  predict: ["Predict extremes", "What happens beyond the range of the data?"],
};
const PROMOTE = [
  ["if_valid", "If it passes its checks"],
  ["always", "Always"],
  ["never", "Not until I promote it"],
];
const UP_FRONT = ["target", "tail", "severity", "reference", "unlabelled"];
const FOR_GRIDS = { scenario: "eta-flow", predict: "eta" };

export default async function train(page) {
  const [datasets, methods] = await Promise.all([
    page.list("datasets").then(newestFirst),
    page.list("methods"),
  ]);
  const asked = page.parameters;
  const upload = uploader(page, ({ name }) => page.go({ ...asked, dataset: name }));
  const dataset = await named(page, "datasets", asked.dataset, datasets[0]);
  if (!dataset) {
    return page.show(
      empty(
        "Train a model",
        "Start with a table whose rows are observations, or a NetCDF grid.",
        upload,
      ),
    );
  }

  const task = dataset.kind === "grid" && !FOR_GRIDS[asked.task]
    ? "scenario"
    : (asked.task ?? "anomaly");
  const own = methods.filter((method) => method.task === task);
  const usual = (dataset.kind === "grid" && FOR_GRIDS[task]) || own[0]?.name;
  const method = own.find(({ name }) => name === (asked.method ?? usual)) ?? own[0] ?? methods[0];
  page.set({ dataset: dataset.name, task: method.task });
  const { properties, required = [] } = method.options;
  if (!dataset.columns.includes(asked.target)) {
    asked.target = required.includes("target") ? dataset.columns.at(-1) : null;
  }

  const [code, status] = [h("div"), h("div.stack")];
  const suggested = `${dataset.name}-${method.task}`;
  const request = () => {
    const typed = Object.entries(properties).filter(([name]) => asked[name]);
    const { target, seed, ...options } = Object.fromEntries(
      typed.map(([name, schema]) => [
        name,
        name in choices ? asked[name] : parsed(asked[name], schema),
      ]),
    );
    const beside = {
      dataset: dataset.name,
      task: method.task,
      name: asked.name || suggested,
      target,
      seed,
    };
    return {
      ...present({
        ...beside,
        method: method.name === "auto" ? null : method.name,
        promote: asked.promote,
      }),
      options,
    };
  };
  const showCode = () => {
    const { options, ...beside } = request();
    const lines = python(`model = client.train(${args([], { ...beside, ...options })})`);
    fill(
      code,
      codeCard(
        { curl: curl("POST", "v1/jobs", { body: request() }), python: lines },
        "The same job in code",
      ),
    );
  };
  const set = (name) => (value) => (page.set({ [name]: value }), showCode());
  const stored = datasets.map(({ name }) => name);
  const choices = {
    target: dataset.columns,
    reference: stored,
    unlabelled: stored,
    coordinates: stored,
  };
  const option = ([name, schema]) =>
    optionField(name, schema, asked[name], set(name), choices[name], required.includes(name));
  const upFront = ([name]) =>
    UP_FRONT.includes(name) &&
    (name !== "target" || method.task !== "anomaly" || required.includes(name));

  const jobs = followJobs(page);
  const submit = async () => {
    await call("POST", "v1/jobs", { body: request() });
    await jobs.relist();
  };
  const tasks = [...new Set(methods.map((found) => found.task))].map((name) => [
    name,
    TASKS[name]?.[0] ?? name,
  ]);
  const kept = () => ({
    dataset: dataset.name,
    task: method.task,
    name: asked.name,
    target: asked.target,
  });
  page.split(
    "Train",
    "Each run publishes a new version.",
    [
      datasetField(datasets, dataset, (name) => page.go({ ...kept(), dataset: name })),
      upload,
      field(
        "Task",
        select(tasks, method.task, (name) => page.go({ dataset: dataset.name, task: name })),
        TASKS[method.task]?.[1],
      ),
      field(
        "Method",
        select(
          own.map(({ name }) => name),
          method.name,
          (name) => page.go({ ...kept(), method: name }),
        ),
      ),
      Object.entries(properties).filter(upFront).map(option),
      field("Name", input(asked.name, set("name"), { placeholder: suggested })),
      field("Go live", select(PROMOTE, asked.promote, set("promote"))),
      details(
        "More options",
        Object.entries(properties)
          .filter((entry) => !upFront(entry))
          .map(option),
      ),
      action("Train", status, submit, "primary"),
      status,
    ],
    [jobs.node, code],
  );
  showCode();
}

const variantsOf = (schema) => schema.anyOf ?? schema.oneOf ?? [schema];

function optionField(name, schema, value, onchange, given, isRequired) {
  const words = variantsOf(schema).filter(({ type }) => type !== "null");
  const listed = given ??
    (words.length === 1
      ? (words[0].enum ?? (words[0].type === "boolean" ? ["true", "false"] : null))
      : null);
  const usual = schema.default == null ? "" : String(
    typeof schema.default === "object" ? JSON.stringify(schema.default) : schema.default,
  );
  const unset = isRequired && name === "target" ? [] : [["", usual || "None"]];
  const control = listed
    ? select([...unset, ...listed.filter((word) => word !== usual)], value, onchange)
    : input(value, onchange, { placeholder: usual });
  return field(
    sentence(name.replaceAll("_", " ")).slice(0, -1),
    control,
    schema.description?.replaceAll("`", ""),
  );
}

/** Typed text as the kind of value that the option takes. Weights are `a=1,b=2`. */
function parsed(text, schema) {
  const kinds = variantsOf(schema).map(({ type }) => type);
  if (kinds.includes("object") && /^[^{].*=/.test(text)) {
    const pairs = text.split(",").map((pair) => pair.split("=").map((word) => word.trim()));
    return Object.fromEntries(
      pairs.map(([name, value = ""]) => [name, numbers(value)[0] ?? value]),
    );
  }
  if (
    /^[[{]/.test(text)
      ? kinds.some((kind) => kind !== "string" && kind !== "null")
      : !kinds.includes("string")
  ) {
    try {
      return JSON.parse(text);
    } catch {
      if (kinds.includes("array")) return text.split(",").map((word) => word.trim());
    }
  }
  return text;
}
