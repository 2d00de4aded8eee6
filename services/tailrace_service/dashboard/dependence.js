// Which columns of a data set are extreme together.

import { present } from "./api.js";
import { args, codeCard, curl, python } from "./code.js";
import { field, fill, h, input } from "./dom.js";
import { chooseTable } from "./files.js";
import { tailField } from "./parts.js";
import { reportView } from "./report.js";

export default async function dependence(page) {
  const chosen = await chooseTable(
    page,
    "Which things fail together?",
    "Start with a table of two or more columns: returns, gauges or sensors.",
    ({ columns }) => columns.length > 1,
  );
  if (!chosen) return;
  const asked = page.parameters;
  const [report, code] = [reportView("Method"), h("div")];
  const { node, refresh, change } = page.region("Comparing the columns", async (answer) => {
    const columns = asked.columns ? asked.columns.split(",").map((name) => name.trim()) : null;
    const body = present({ dataset: asked.dataset, tail: asked.tail, columns });
    const found = await page.post("v1/dependence/report", body);
    if (!code.isConnected) fill(answer, report.nodes, code);
    const texts = {
      curl: curl("POST", "v1/dependence", { body }),
      python: python(`client.extremal_dependence(${args([], body)}).chi`),
    };
    fill(code, codeCard(texts));
    await report.show(found);
    await report.drawOthers(found.figures.slice(1));
  });
  page.split(
    "Dependence",
    "Which columns are extreme together?",
    [
      chosen.controls,
      tailField("Extremes", asked.tail, (tail) => change({ tail })),
      field(
        "Columns",
        input(asked.columns, (columns) => change({ columns }), { placeholder: "All" }),
        "Names, with commas between them.",
      ),
    ],
    node,
  );
  refresh();
}
