// The latest training jobs, with their progress.

import { call, pathOf } from "./api.js";
import { fill, h } from "./dom.js";
import { newestFirst } from "./files.js";
import { moment, percent, sentence } from "./format.js";
import { link } from "./page.js";
import { action, badge, empty } from "./parts.js";

const TONES = { queued: "", running: "info", succeeded: "good", failed: "bad", cancelled: "" };
const JOBS_LISTED = 12;
const PATIENT_SECONDS = 20;
const LIST_SECONDS = 10;

/** The whole list is read seldom. In between, only jobs that are on show and not over are asked. */
export function followJobs(page) {
  let [all, listed] = [[], 0];
  const relist = () => ((listed = 0), refresh());
  const { node, refresh } = page.region("Looking for jobs", async (answer) => {
    if (Date.now() - listed > 1000 * LIST_SECONDS) {
      listed = Date.now();
      all = newestFirst(
        await page.list("jobs").catch((error) => ((listed = 0), Promise.reject(error))),
      );
    } else {
      const open = all.slice(0, JOBS_LISTED).filter((job) => !job.ended);
      await Promise.all(
        open.map(async (job) => Object.assign(job, await page.get(pathOf("jobs", job.id)))),
      );
    }
    showJobs(answer, all, relist);
  });
  page.every(0.7, refresh);
  return { node, relist };
}

function showJobs(answer, all, refresh) {
  const jobs = all.slice(0, JOBS_LISTED);
  if (!jobs.length) {
    return fill(
      answer,
      empty("No jobs yet", "Choose a task and press Train. Its progress shows here."),
    );
  }
  const isStuck = (job) =>
    job.status === "queued" &&
    !all.some(({ status }) => status === "running") &&
    Date.now() - Date.parse(job.created) > 1000 * PATIENT_SECONDS;
  // Rebuilding the list takes the keyboard's focus away, so progress alone changes it in place.
  const shape = jobs.map((job) => [job.id, job.status, isStuck(job)]).join();
  if (answer.dataset.shape !== shape) {
    answer.dataset.shape = shape;
    fill(
      answer,
      h(
        "section.card.stack",
        h("h2", "Jobs"),
        jobs.map((job) => jobRow(job, isStuck(job), refresh)),
      ),
    );
  }
  answer.querySelectorAll(".job").forEach((row, at) => {
    const bar = row.querySelector("progress");
    if (!bar) return;
    bar.value = jobs[at].progress;
    bar.nextSibling.textContent = jobs[at].stage
      ? `${percent(jobs[at].progress, 2)}: ${jobs[at].stage}`
      : "Waiting for a worker";
  });
}

function jobRow(job, isStuck, refresh) {
  const { name, task, method, dataset } = job.request;
  const status = h("div.stack");
  const cancel = () => call("DELETE", pathOf("jobs", job.id)).then(refresh);
  const card = { href: link("models", { model: name, version: job.version }) };
  return h(
    "div.stack.job",
    h(
      "div.row.apart",
      h(
        "div.row",
        h("b", name),
        badge(job.status, TONES[job.status]),
        h("span.hint", `${task} · ${method} · ${dataset} · ${moment(job.created)}`),
      ),
      !job.ended && action("Cancel", status, cancel, "small"),
      job.version && h("a", card, `Read the card of version ${job.version}`),
    ),
    !job.ended && [h("progress", { ariaLabel: `Progress of ${name}` }), h("span.hint")],
    isStuck &&
      h(
        "p.notice.warn",
        "No worker has taken this job. Start one with `tailrace worker`; it needs tailrace[train].",
      ),
    job.live === false && h("span.hint", "It is not live: the earlier version still answers."),
    job.error && h("p.notice.bad", sentence(job.error)),
    status,
  );
}
