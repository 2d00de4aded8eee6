// Live streams: the latest points under their alarm level, alarms, and return levels.

import { events, pathOf, pause } from "./api.js";
import { args, codeCard, curl, python } from "./code.js";
import { field, fill, h, input } from "./dom.js";
import { named } from "./files.js";
import { brief, counted, oneIn, span, time } from "./format.js";
import { link } from "./page.js";
import { badge, card, empty, listItem, tableCard, tiles, warnings } from "./parts.js";
import { ACCENT, axes, figure, line, MARK, points } from "./plot.js";

const STREAMS_LISTED = 100;
const ALARMS_LISTED = 8;
const RANKS = { firing: 0, pending: 1, ok: 2 };

const state = ({ warming_up, alarm }) =>
  warming_up
    ? badge("warming up")
    : badge(alarm, { ok: "good", pending: "warn", firing: "bad" }[alarm]);
const labelsOf = ({ labels }) =>
  Object.entries(labels)
    .map(([name, text]) => `${name}=${text}`)
    .join(", ");

export default async function streams(page) {
  let all = await page.list("streams");
  const first = await named(page, "streams", page.parameters.stream, all[0]);
  if (!first) {
    const body = { rows: [{ stream: "latency", value: 0.21 }] };
    const code = {
      curl: curl("POST", "v1/observations", { body }),
      python: python('client.stream("latency").observe([0.21])'),
    };
    const text =
      "Send a metric's values, and its alarm level follows from the false alarms you will accept.";
    page.show(empty("No streams yet", text, codeCard(code, "Start one")));
    return void page.every(
      2,
      async () => (await page.list("streams").catch(() => [])).length && page.go({}),
    );
  }
  page.set({ stream: first.id });
  const path = pathOf("streams", first.id);

  const list = h("div.list");
  const filter = input("", null, { type: "search", oninput: () => showList() });
  function showList() {
    if (list.contains(document.activeElement)) return;
    const matching = all.filter((found) => `${found.id} ${labelsOf(found)}`.includes(filter.value));
    // With more streams than are listed, those that fire come first.
    if (matching.length > STREAMS_LISTED) matching.sort((a, b) => RANKS[a.alarm] - RANKS[b.alarm]);
    fill(
      list,
      matching
        .slice(0, STREAMS_LISTED)
        .map((found) =>
          listItem(
            link("streams", { stream: found.id }),
            found.id === first.id,
            found.id,
            state(found),
            labelsOf(found) || counted(found.count, "point"),
          )
        ),
    );
  }

  const [head, alarms, levels, chart] = [
    h("div.stack"),
    h("div.stack"),
    h("div.stack"),
    figure("tall"),
  ];
  const code = codeCard({
    curl: curl("GET", `${path}/return-levels`),
    python: python(`stream = client.stream(${args([first.id])})`, "stream.return_level()"),
  });
  let seen;
  const { node, refresh } = page.region("Reading the stream", async (answer) => {
    const recent = await page.get(`${path}/recent`);
    if (seen === (seen = JSON.stringify(recent))) return;
    const stream = await page.get(path).catch((error) => ((seen = null), Promise.reject(error)));
    all = all.map((found) => (found.id === stream.id ? stream : found));
    showList();
    if (!code.isConnected) {
      fill(answer, h("section.card.stack", head, chart.node), h("div.pair", alarms, levels), code);
    }
    fill(head, summary(stream, recent));
    await chart.draw(recentFigure(stream, recent));
  });
  page.split(
    "Streams",
    "Alarms at the rate you ask for.",
    [all.length > 8 && field("Find", filter), list],
    node,
  );
  showList();
  page.every(1, refresh);
  page.every(5 + all.length / 200, async () => {
    all = await page.list("streams").catch(() => all);
    showList();
  });
  follow(page, path, alarms, levels);
}

function summary(stream, recent) {
  const { settings, alarm_level, lower_alarm_level } = stream;
  const level = [lower_alarm_level, alarm_level]
    .filter((value) => value !== null)
    .map((value) => brief(value));
  const notes = [
    labelsOf(stream),
    stream.season && `${stream.season} season`,
    stream.drifting && "follows a drift",
  ];
  return [
    h(
      "div",
      h("div.row", h("p.headline", stream.id), state(stream)),
      h("p.muted", notes.filter(Boolean).join(" · ")),
    ),
    tiles([
      ["Latest", brief(recent.value.at(-1))],
      ["Next alarm level", level.join(" and ") || "–"],
      [
        "False alarms",
        settings.false_alarm_every
          ? `1 in ${settings.false_alarm_every}`
          : oneIn(stream.false_alarm_rate),
      ],
      ["Points", brief(stream.count)],
    ]),
    stream.warming_up &&
    h(
      "p.notice.info",
      `The first ${
        brief(settings.warm_up)
      } points are only learned from. Send a history to start at once.`,
    ),
  ];
}

function recentFigure(stream, recent) {
  const timed = recent.time.length > 0 && !recent.time.includes(null);
  const x = timed
    ? recent.time.map((iso) => iso.replace("Z", ""))
    : recent.value.map((_, at) => at + 1 - recent.value.length);
  const odd = (values) => values.filter((_, at) => recent.anomaly[at]);
  const dashed = { color: MARK, width: 1.5, dash: "dot" };
  return {
    title: "The latest points",
    caption:
      "A point beyond its alarm level is an anomaly. The level was set before the point was seen.",
    data: [
      line(x, recent.value, "Value", { color: ACCENT, width: 1.6 }),
      line(x, recent.alarm_level, "Alarm level", dashed),
      line(x, recent.lower_alarm_level, "Lower alarm level", dashed, { showlegend: false }),
      points(odd(x), odd(recent.value), "Anomaly", { color: MARK, size: 8 }),
    ],
    layout: axes(timed ? "Time (UTC)" : "Points before the latest", "", {
      uirevision: stream.id,
      x: { range: [x[0], x.at(-1)] },
    }),
  };
}

/** Past and new alarms, and levels as they change. A lost connection resumes where it was. */
async function follow(page, path, alarms, levels) {
  const episodes = new Map();
  fill(alarms, card("Alarms", h("p.muted", "None so far.")));
  fill(
    levels,
    card("Return levels", h("p.muted", "They appear once the stream has enough peaks.")),
  );
  for (let after = "0"; !page.signal.aborted; await pause(2)) {
    try {
      for await (const { id, kind, content } of events(`${path}/events`, after, page.signal)) {
        after = id;
        if (kind === "levels") fill(levels, levelsCard(content));
        else fill(alarms, alarmsCard(episodes.set(content.start_index, content)));
      }
    } catch {
      // The chart's own requests show what is wrong.
    }
  }
}

function alarmsCard(episodes) {
  if (episodes.size > ALARMS_LISTED) episodes.delete(episodes.keys().next().value);
  const rows = [...episodes.values()]
    .reverse()
    .map((alarm) => [
      alarm.start_time ? time(alarm.start_time) : `point ${brief(alarm.start_index + 1)}`,
      badge(alarm.state, alarm.state === "firing" ? "bad" : ""),
      brief(alarm.value),
      brief(alarm.p_value, 2),
    ]);
  return tableCard("Alarms", ["Since", "State", "Worst value", "p-value"], rows);
}

function levelsCard({ levels, period_unit, confidence, warnings: notes }) {
  const limit = (value) => (value === null ? "unbounded" : brief(value));
  const rows = levels.map((row) => [
    period_unit === "years" ? span(row.period) : counted(row.period, "point"),
    brief(row.level),
    `${limit(row.ci_lower)} to ${limit(row.ci_upper)}`,
  ]);
  const shown = tableCard(
    "Return levels",
    ["Once in", "Level", `${100 * confidence}% interval`],
    rows,
  );
  if (notes.length) shown.append(warnings(notes.map(({ message }) => message)));
  return shown;
}
