// Draws a step, an edit or a search. The address says which: #step=12, #edit=345 or #search=words.
// Text enters the document only as text nodes. Steps count from 0 here, and from 1 on the screen.

/**
 * The shapes that data.rs writes. A number for a text is its place in `texts`.
 * @typedef {string | [before: number, part: string, after: number] | number} Excerpt a number: an absent text's length
 * @typedef {[step: number, state: number, edit: number, text?: number, tokens?: number]} VersionRow
 * @typedef {[seq: number, kind: number, subject: number, versions: VersionRow[]]} MessageRow
 * @typedef {object} Edit
 * @property {number} seq
 * @property {string} action
 * @property {number} step
 * @property {number} why
 * @property {[tokens: number, threshold: number | null]} began
 * @property {[before: number, after: number, uncached: number]} tokens
 * @property {number} [error]
 * @property {true} [underWay]
 * @property {string} [model]
 * @property {[input: number, output: number]} [usage]
 * @property {number} [millis]
 * @typedef {object} Session
 * @property {string[]} kinds
 * @property {string[]} states
 * @property {[tokens: number, fixed: number, cache: [read: number, written: number, uncached: number] | null][]} steps
 * @property {MessageRow[]} messages
 * @property {Edit[]} edits
 * @property {[step: number, parts: [name: string, text: number][]][]} prefaces
 */

/**
 * @typedef {{step: number, state: string, edit: number, text?: number, tokens: number}} Version
 * @typedef {{seq: number, kind: string, subject: number, versions: Version[]}} Message
 * @typedef {Node | string | false | undefined} Child
 * @typedef {[first: number, end: number]} Span
 */

const VIEWS = ["step", "edit", "search", "saving", "troubles"];
/** Rows that are drawn at a time. */
const ROWS = 500;
const HITS = 30;
/** Characters of a text that stand for it in a row. */
const PREVIEW = 200;
/** Characters that such an excerpt has before a change or a match. */
const LEAD = 16;
/** The pixels that a mark needs. Edits that lie closer share one. */
const MARK_WIDTH = 26;
/** By then a link that was clicked has been followed, and its view drawn. */
const DRAW_MS = 50;

/** @type {Session} */
const session = JSON.parse(byId("session").textContent);
/** @type {Excerpt[]} */
const texts = JSON.parse(byId("texts").textContent);
/** @type {Message[]} */
const messages = session.messages.map(([seq, kind, subject, versions]) => ({
  seq,
  kind: session.kinds[kind],
  subject,
  versions: versions.map(([step, state, edit, text, tokens = 0]) => {
    return { step, state: session.states[state], edit, text, tokens };
  }),
}));
const edits = new Map(session.edits.map((edit) => [edit.seq, edit]));
/** The step after the last, which is the request that would be sent now. */
const now = session.steps.length - 1;
const latest = Math.max(now - 1, 0);
const compactions = session.edits.filter(({ action }) => action === "compaction");
const chosen = { view: "step", step: latest, edit: session.edits.at(0) };

const newestFirst = /** @type {HTMLInputElement} */ (byId("newest-first"));
const onlyCompactions = /** @type {HTMLInputElement} */ (byId("only-compactions"));
const query = /** @type {HTMLInputElement} */ (byId("query"));
const stepInputs = /** @type {HTMLInputElement[]} */ ([byId("step-number"), byId("step-slider")]);

// Elements and words

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} name a tag and its classes, such as `p.quiet` @param {...Child} children */
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  return fill(made, ...children);
}

/** @param {HTMLElement} parent @param {...Child} children */
function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
  return parent;
}

/** @param {string} name @param {string} address @param {...Child} children */
function link(name, address, ...children) {
  return Object.assign(element(name, ...children), { href: `#${address}` });
}

/**
 * A row that draws its content when it is first opened.
 * @param {string} name @param {Child[]} summary @param {() => Child[]} content
 */
function opening(name, summary, content) {
  const details = element(name, element("summary", ...summary));
  const draw = () => {
    details.append(element("div.content", ...content()));
    for (const pre of details.querySelectorAll("pre")) {
      const change = /** @type {HTMLElement | null} */ (pre.querySelector("mark, del, ins"));
      pre.scrollTop = (change?.offsetTop ?? 0) - pre.clientHeight / 3;
    }
  };
  details.addEventListener("toggle", draw, { once: true });
  return details;
}

/**
 * A list that draws `size` items at a time.
 * @template T @param {T[]} items @param {(item: T) => HTMLElement} draw
 */
function paged(items, draw, size = ROWS) {
  const list = element("div.rows");
  const more = element("button.more");
  let drawn = 0;
  const extend = () => {
    const added = items.slice(drawn, (drawn += size)).map(draw);
    more.textContent = `Show more of the other ${number(items.length - drawn)}`;
    list.append(...added, more);
    if (drawn >= items.length) more.remove();
    return added[0];
  };
  more.addEventListener("click", () => extend().querySelector("summary")?.focus());
  extend();
  return list;
}

const numbers = new Intl.NumberFormat("en-US");
/** @param {number} value */
const number = (value) => numbers.format(value);
/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
/** @param {string} text */
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** @param {number} step */
const when = (step) => (step < now ? `before step ${number(step + 1)}` : "after the last step");
/** @param {number} step */
const stepLink = (step) => link("a", `step=${step + 1}`, step < now ? `step ${number(step + 1)}` : "now");
/** @param {Edit} edit */
const nameOf = (edit) =>
  edit.action === "compaction" ? `Compaction ${compactions.indexOf(edit) + 1}` : capital(edit.action);
/** @param {Edit} edit */
const titleOf = (edit) => `${nameOf(edit)}${edit.error === undefined ? "" : " failed"} ${when(edit.step)}`;
/** @param {Version[]} versions */
const tokensOf = (versions) => versions.reduce((sum, version) => sum + version.tokens, 0);
/**
 * The place on a chart after this many steps.
 * @param {number} steps
 */
const across = (steps) => `${(100 * Math.min(steps, now)) / Math.max(now, 1)}%`;

/** @param {number | undefined} id @returns {[before: number, part: string, after: number]} */
function partOf(id) {
  const text = id === undefined ? "" : texts[id];
  if (typeof text === "number") return [text, "", 0];
  return typeof text === "string" ? [0, text, 0] : text;
}

/** @param {number | undefined} id */
const textOf = (id) => partOf(id)[1];

/** @param {[name: string, value: string | false | undefined][]} pairs */
function figures(pairs) {
  const pair = pairs.map(([name, value]) => !!value && element("div", element("dt", name), element("dd", value)));
  return element("dl.figures", ...pair);
}

// Messages

/** @param {Message} message @param {number} step */
const versionAt = (message, step) => message.versions.findLast((version) => version.step <= step);

/**
 * A text, or `pieces` of it, with what the page has left out.
 * @param {number | undefined} id @param {Child[]} [pieces]
 */
function block(id, pieces = [textOf(id)]) {
  const [before, , after] = partOf(id);
  /** @param {number} count */
  const gap = (count) => count > 0 && element("i", ` … ${counted(count, "character")} not in this page … `);
  return Object.assign(element("pre", gap(before), ...pieces, gap(after)), { tabIndex: 0 });
}

/**
 * The part of a text that stands for it in a row, which begins a little before `place`.
 * @param {number | undefined} id @param {number} place
 */
function excerpt(id, place) {
  const start = Math.max(place - LEAD, 0);
  return `${start ? "…" : ""}${textOf(id).slice(start, start + PREVIEW)}`;
}

/**
 * The length of what two texts begin with alike.
 * @param {string} one @param {string} other
 */
function sameStart(one, other) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

/**
 * A text with the tag round what `other` lacks.
 * @param {number | undefined} id @param {string} other @param {string} tag
 */
function compared(id, other, tag) {
  const text = textOf(id);
  const shorter = Math.min(text.length, other.length);
  const start = sameStart(text, other);
  let end = 0;
  while (start + end < shorter && text.at(-1 - end) === other.at(-1 - end)) end++;
  // Between the first change and the last, whole lines may have stayed.
  const stayed = new Set(other.slice(start, other.length - end).split(/(?<=\n)/));
  const middle = document.createDocumentFragment();
  for (const line of text.slice(start, text.length - end).split(/(?<=\n)/)) {
    if (line) middle.append(stayed.has(line) ? line : element(tag, line));
  }
  return block(id, [text.slice(0, start), middle, text.slice(text.length - end)]);
}

/**
 * A deep path keeps its end, so that the file's name is in view. Opening its row shows all of it.
 * @param {string} subject
 */
const shortened = (subject) =>
  subject.replace(/(^|\s)(?:[A-Z]:)?(?:[/\\][^\s/\\]+){2,}((?:[/\\][^\s/\\]+){2})/g, "$1…$2");

/**
 * Whose a message is, and its tool and target or else its first words.
 * @param {Message} message
 */
function heading(message) {
  const subject = textOf(message.subject);
  const words =
    message.kind === "checkpoint" ? "in place of what was summarized" : excerpt(message.versions[0].text, 0);
  const about = subject ? element("code", shortened(subject)) : words;
  return [element("span.seq", String(message.seq)), element("span.who", message.kind), element("span.about", about)];
}

/** @param {Message} message */
const subjectOf = ({ subject }) => textOf(subject) !== "" && element("p", element("code", textOf(subject)));

/**
 * Such as "Masked before step 12", linked to its edit.
 * @param {Version} version
 */
function changeOf(version) {
  const words = `${version.state === "whole" ? "Restored" : capital(version.state)} ${when(version.step)}`;
  return version.edit ? link("a", `edit=${version.edit}`, words) : `${words} by the client`;
}

/**
 * All that became of a message.
 * @param {Message} message
 */
function fate(message) {
  const [first, ...later] = message.versions;
  const isSeen = first.step < (later.at(0)?.step ?? now);
  const start = isSeen ? ["First sent at ", stepLink(first.step)] : [`Came ${when(first.step)}`];
  const changes = later.flatMap((version) => [" → ", changeOf(version)]);
  return element("p.fate", ...start, ...changes, later.length === 0 && " → Still whole");
}

/**
 * A message of the history on the left, and on the right what the model had of it.
 * @param {Message} message @param {Version} version @param {Version} whole what to show on the left
 */
function row(message, version, whole = message.versions[0]) {
  const isSent = version.text !== undefined;
  const isWhole = version.state === "whole";
  const left = element("span.side", ...heading(message), element("span.size", number(whole.tokens)));
  const right = element(
    "span.side.seen",
    !isWhole && element("span.badge", version.state),
    element("span.about", excerpt(version.text, isWhole ? 0 : sameStart(textOf(whole.text), textOf(version.text)))),
    isSent && element("span.size", number(version.tokens)),
  );
  const sides = () => {
    if (isWhole || !isSent) return [block(whole.text)];
    return [compared(whole.text, textOf(version.text), "del"), compared(version.text, textOf(whole.text), "ins")];
  };
  const content = () => [subjectOf(message), fate(message), element("div.sides", ...sides())];
  return opening(`details.row.${message.kind}.${version.state}`, [left, right], content);
}

/** @param {string} left @param {string} right */
const columns = (left, right) => element("div.columns", element("h3", left), element("h3", right));

// One step

/**
 * The history up to a step, each message with what the model had of it.
 * @param {number} step
 */
function historyAt(step) {
  const found = [];
  for (const message of messages) {
    const version = versionAt(message, step);
    // A checkpoint is no part of the history, so it is listed only while it is sent.
    if (version && (message.kind !== "checkpoint" || version.text !== undefined)) found.push({ message, version });
  }
  return found;
}

/**
 * One row for a run of messages that were summarized.
 * @param {ReturnType<typeof historyAt>} run
 */
function summarizedRow(run) {
  const size = tokensOf(run.map(({ message }) => message.versions[0]));
  const about = element("span.about", `${counted(run.length, "message")}, up to seq ${run.at(-1)?.message.seq}`);
  const left = element("span.side", element("span.seq", String(run[0].message.seq)), about);
  left.append(element("span.size", number(size)));
  const right = element("span.side.seen", element("span.badge", "summarized"), element("span.about", "not sent"));
  const content = () => [paged(run, ({ message, version }) => row(message, version))];
  return opening("details.run.summarized", [left, right], content);
}

function drawStep() {
  const { step } = chosen;
  const [tokens, fixed] = session.steps[step];
  const history = historyAt(step);
  /** @type {(typeof history)[]} */
  const runs = [];
  for (const one of history) {
    const last = runs.at(-1);
    if (one.version.state === "summarized" && last?.[0].version.state === "summarized") last.push(one);
    else runs.push([one]);
  }
  const counts = session.states.flatMap((state) => {
    const count = history.filter(({ version }) => version.state === state).length;
    return count ? `${number(count)} ${state}` : [];
  });
  const editsBefore = session.edits.filter((edit) => edit.step === step);
  const parts = session.prefaces.findLast(([from]) => from <= step)?.[1] ?? [];
  const names = () => element("span.about", capital(parts.map(([name]) => name).join(", ")) || "No system prompt");
  const sides = ["span.side", "span.side.seen"].map((side) =>
    element(side, names(), element("span.size", number(fixed))),
  );
  const reply = messages.find(({ kind, versions }) => kind === "model" && versions[0].step === step + 1);
  fill(
    byId("step-details"),
    element("h2", step < now ? `Step ${number(step + 1)} of ${number(now)}` : "What would be sent now"),
    element(
      "p",
      tokens > 0 && `A prompt of ${counted(tokens, "token")}. `,
      tokens === 0 && "No request was made: the step failed, or its reply came with a loaded history. ",
      counts.length > 0 && `Messages: ${counts.join(", ")}. `,
      ...editsBefore.flatMap((edit) => [link("a", `edit=${edit.seq}`, titleOf(edit)), ". "]),
    ),
    reply && element("div.reply", element("h3", "The model's reply"), block(reply.versions[0].text)),
    columns("The full history", "What the model saw"),
    opening("details.row.fixed.whole", sides, () =>
      parts.flatMap(([name, text]) => [element("h3", name), block(text)]),
    ),
    paged(newestFirst.checked ? runs.toReversed() : runs, (run) =>
      run.length > 1 ? summarizedRow(run) : row(run[0].message, run[0].version),
    ),
  );
}

/**
 * Puts a step's figures in the legend, and the cursor on it.
 * @param {number} step @param {number} place
 */
function pointAt(step, place) {
  const [tokens, fixed, cache] = session.steps[step];
  const history = historyAt(step);
  // The messages' own counts are not calibrated, so they give only the shares.
  const scale = (tokens - fixed) / Math.max(tokensOf(history.map(({ version }) => version)), 1);
  const [read, written, uncached] = cache ?? [0, 0, 0];
  const sizes = new Map(Object.entries({ fixed, read, written, uncached }));
  for (const { message, version } of history) {
    sizes.set(message.kind, (sizes.get(message.kind) ?? 0) + scale * version.tokens);
  }
  for (const figure of document.querySelectorAll("[data-layer]")) {
    figure.textContent = number(Math.round(sizes.get(figure.getAttribute("data-layer") ?? "") ?? 0));
  }
  for (const caption of document.querySelectorAll(".chosen-step")) {
    caption.textContent = `${number(tokens)} ${step < now ? `at step ${number(step + 1)}` : "now"}`;
  }
  document.body.style.setProperty("--cursor", across(place));
}

// Edits

/** @param {Edit} edit */
const classOf = (edit) => `${edit.action}${edit.error === undefined ? "" : ".failed"}`;

/** Compactions have the upper row of marks, and the edits that need no summary the lower. */
function drawMarks() {
  const closest = (MARK_WIDTH * now) / byId("marks").clientWidth;
  const marks = [true, false].flatMap((isUpper) => {
    /** @type {Edit[][]} */
    const groups = [];
    for (const edit of session.edits.filter(({ action }) => ["compaction", "undo"].includes(action) === isUpper)) {
      const last = groups.at(-1);
      if (last && edit.step - last[0].step < closest) last.push(edit);
      else groups.push([edit]);
    }
    return groups.map((group) => {
      const [first] = group;
      // A shared mark leads to its first edit, and from there to each of the others in turn.
      const place = chosen.view === "edit" && chosen.edit ? group.indexOf(chosen.edit) : -1;
      const next = group[(place + 1) % group.length];
      const mark = link(`a.${classOf(first)}`, `edit=${next.seq}`, group.length > 1 && String(group.length));
      mark.classList.toggle("open", place >= 0);
      mark.style.left = across(first.step);
      const title = group.length > 1 ? `${group.length} edits. This opens: ${titleOf(next)}` : titleOf(first);
      return Object.assign(mark, { tabIndex: -1, title });
    });
  });
  fill(byId("marks"), ...marks);
}

/** The open edit is listed whatever the filter says. */
const listedEdits = () =>
  session.edits.filter((edit) => !onlyCompactions.checked || edit.action === "compaction" || edit === chosen.edit);

/**
 * The list is one stop for the Tab key, and the arrow keys move through it.
 * @param {Edit} open
 */
function drawEditList(open) {
  const list = byId("edit-list");
  const hadFocus = list.contains(document.activeElement);
  const listed = listedEdits();
  const first = Math.max(listed.indexOf(open) - ROWS / 2, 0);
  const shown = listed.slice(first, first + ROWS);
  const range = `Edits ${number(first + 1)} to ${number(first + shown.length)} of ${number(listed.length)}.`;
  byId("edit-range").textContent = shown.length < listed.length ? `${range} Open one near an end to see more.` : "";
  const links = shown.map((edit) => {
    const [before, after] = edit.tokens;
    const change = `${after > before ? "+" : "−"}${number(Math.abs(before - after))}`;
    const size = edit.underWay ? "under way" : edit.error === undefined ? change : "failed";
    const name = [element("b", nameOf(edit)), element("span", `step ${number(edit.step + 1)}`)];
    const entry = link(`a.${classOf(edit)}`, `edit=${edit.seq}`, ...name, element("span.size", size));
    if (edit === open) entry.ariaCurrent = "true";
    else entry.tabIndex = -1;
    return entry;
  });
  fill(list, ...links);
  const current = links[shown.indexOf(open)];
  const isInView =
    current.offsetTop >= list.scrollTop &&
    current.offsetTop + current.offsetHeight <= list.scrollTop + list.clientHeight;
  if (!isInView) list.scrollTop = current.offsetTop - list.clientHeight / 2;
  if (hadFocus) current.focus({ preventScroll: true });
}

/** @param {Edit} edit */
function outcomeOf(edit) {
  /** @type {Record<"added" | "smaller" | "others", {message: Message, version: Version, earlier?: Version}[]>} */
  const { added, smaller, others } = { added: [], smaller: [], others: [] };
  for (const message of messages) {
    message.versions.forEach((version, index) => {
      if (version.edit !== edit.seq) return;
      const group = index === 0 ? added : version.tokens < message.versions[index - 1].tokens ? smaller : others;
      group.push({ message, version, earlier: message.versions.slice(0, index).findLast((one) => one.tokens > 0) });
    });
  }
  /** @param {string} title @param {typeof added} group */
  const list = (title, group) => {
    if (!group.length) return [];
    return [
      columns(`${title}: ${counted(group.length, "message")}`, "In its place"),
      paged(group, (one) => row(one.message, one.version, one.earlier)),
    ];
  };
  const [before, after, uncached] = edit.tokens;
  return [
    figures([
      ["Request, in tokens", `${number(before)} → ${number(after)}`],
      ["To send again uncached", number(uncached)],
      ["Summary, in and out", edit.usage?.map(number).join(" and ")],
      ["Written by", added.length > 0 && (edit.model ?? "code, as a digest")],
      ["Time", edit.millis !== undefined && `${number(edit.millis)} ms`],
    ]),
    ...added.flatMap(({ version }) => [
      element("h3", `The checkpoint: ${counted(version.tokens, "token")}`),
      block(version.text),
    ]),
    ...list("What left", smaller),
    ...list(edit.action === "undo" ? "What came back" : "Changed, and no smaller", others),
  ];
}

function drawEdit() {
  const { edit } = chosen;
  if (!edit) return void fill(byId("view-edit"), element("p.quiet", "Nothing has been masked or compacted."));
  drawEditList(edit);
  const [tokens, threshold] = edit.began;
  const began = `When it began, the request had ${counted(tokens, "token")}`;
  fill(
    byId("edit-details"),
    element("h2", titleOf(edit)),
    element("p", `${textOf(edit.why)} ${began}${threshold ? `, and the threshold was ${number(threshold)}` : ""}.`),
    element("p", "What the model saw next: ", stepLink(edit.step), "."),
    edit.underWay && element("p", "Its summary is still being written."),
    ...(edit.error === undefined && !edit.underWay ? outcomeOf(edit) : []),
    ...(edit.error === undefined ? [] : [element("h3", "Why nothing changed"), block(edit.error)]),
  );
}

// Search

/**
 * The steps at which any of these spans holds, as spans that neither touch nor overlap.
 * @param {Span[]} spans
 */
function joined(spans) {
  /** @type {Span[]} */
  const all = [];
  for (const [first, end] of spans.filter(([first, end]) => first < end).sort((one, other) => one[0] - other[0])) {
    const last = all.at(-1);
    if (last && first <= last[1]) last[1] = Math.max(last[1], end);
    else all.push([first, end]);
  }
  return all;
}

/** @param {Span[]} spans */
function spanWords(spans) {
  const MOST = 6;
  const words = spans.slice(-MOST).flatMap(([first, end]) => {
    return end - first > 1 ? [", ", stepLink(first), " to ", stepLink(end - 1)] : [", ", stepLink(first)];
  });
  return spans.length > MOST ? [`${counted(spans.length - MOST, "earlier span")}`, ...words] : words.slice(1);
}

/**
 * The spans of a message's versions that pass `test`.
 * @param {Message} message @param {(version: Version) => boolean} test
 */
function spansOf({ versions }, test) {
  /** @type {(version: Version, index: number) => Span[]} */
  const span = (version, index) => (test(version) ? [[version.step, versions.at(index + 1)?.step ?? now + 1]] : []);
  return versions.flatMap(span);
}

/** @param {string} text @param {RegExp} pattern one group, which is marked */
function highlighted(text, pattern) {
  const pieces = document.createDocumentFragment();
  text.split(pattern).forEach((piece, index) => pieces.append(index % 2 ? element("mark", piece) : piece));
  return pieces;
}

/** @param {Message} message @param {RegExp} any */
function hit(message, any) {
  const { text, tokens } = message.versions.find((version) => any.test(textOf(version.text))) ?? message.versions[0];
  const left = element("span.side", ...heading(message), element("span.size", number(tokens)));
  const right = element("span.side", element("span.about", highlighted(excerpt(text, textOf(text).search(any)), any)));
  const content = () => [subjectOf(message), block(text, [highlighted(textOf(text), any)])];
  return element(`div.hit.${message.kind}`, opening("details.row", [left, right], content), fate(message));
}

/**
 * The results of the one call that best fits a search. For a file that is the call which read a file of just that
 * name, and not one which confirmed a change or named a longer name.
 * @param {Message[]} calls calls and results @param {string} word as a pattern
 */
function mainResults(calls, word) {
  /** @type {Map<string, Message[]>} */
  const bySubject = new Map();
  for (const message of calls.filter(({ kind }) => kind !== "model")) {
    const subject = textOf(message.subject);
    if (!bySubject.has(subject)) bySubject.set(subject, []);
    bySubject.get(subject)?.push(message);
  }
  const wholeName = new RegExp(`(^|[\\s/\\\\"'])${word}($|[\\s"';])`, "i");
  const ranked = [...bySubject].map(([subject, results]) => ({
    subject,
    results,
    fit: 2 * Number(wholeName.test(subject)) + Number(/^\S*(read|view)/i.test(subject)),
    size: tokensOf(results.map(({ versions }) => versions[0])),
  }));
  return (
    ranked.sort((one, other) => other.fit - one.fit || other.size - one.size).at(0) ?? { subject: "", results: [] }
  );
}

/** Finds the messages that have all of the words, in any letter case. */
function drawSearch() {
  const words = (query.value.match(/\S+/g) ?? []).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!words.length)
    return void fill(byId("view-search"), element("p.quiet", "Type a file's name, a command or any words."));
  const patterns = words.map((word) => new RegExp(word, "i"));
  const matching = texts.map((_, id) => patterns.every((pattern) => pattern.test(textOf(id))));
  /** @param {Version} version */
  const hasWords = (version) => version.text !== undefined && matching[version.text];
  const calls = messages.filter((message) => matching[message.subject]);
  const { subject, results } = mainResults(calls, words[0]);
  const mentions = messages.filter((message) => !matching[message.subject] && message.versions.some(hasWords));
  /** @param {Session["prefaces"][0]} one @param {number} index @returns {Span[]} */
  const inOpening = ([step, parts], index) => {
    return parts.some(([, text]) => matching[text]) ? [[step, session.prefaces.at(index + 1)?.[0] ?? now + 1]] : [];
  };
  const fixed = session.prefaces.flatMap(inOpening);
  const named = joined([...fixed, ...messages.flatMap((message) => spansOf(message, hasWords))]);
  /** @param {Version} version */
  const isUncut = (version) => ["whole", "annotated"].includes(version.state);
  const whole = joined(results.flatMap((message) => spansOf(message, isUncut)));
  const any = new RegExp(`(${words.join("|")})`, "i");
  /** @param {string} title @param {Message[]} found */
  const list = (title, found) => {
    if (!found.length) return [];
    return [
      element("h3", `${title}: ${number(found.length)}, the latest first`),
      paged(found.toReversed(), (one) => hit(one, any), HITS),
    ];
  };
  /** @param {string} name @param {string} what @param {Span[]} spans */
  const presence = (name, what, spans) => {
    return element(
      `p.key.${name}`,
      ...(spans.length ? [`${what} in the context: `, ...spanWords(spans), "."] : [`${what} never sent.`]),
    );
  };
  const isCut = document.getElementById("left-out") !== null;
  const count = calls.length + mentions.length;
  fill(
    byId("view-search"),
    element("h2", count ? `Found in ${counted(count, "message")}` : "Found in no message"),
    fixed.length > 0 && element("p", "The system prompt, the tools or the pins have these words."),
    isCut && element("p.quiet", "Text that this page leaves out was not searched, and may have the words too."),
    (isCut ? named.length : count + fixed.length) > 0 && presence("named", "The words were", named),
    results.length > 0 && presence("held", `A whole result of “${shortened(subject)}” was`, whole),
    ...list("Calls that name this, and their results", calls),
    ...list("Other messages", mentions),
  );
  drawFound({ named, held: whole });
}

/**
 * Shows spans under the chart, a row for each name.
 * @param {Record<string, Span[]>} rows
 */
function drawFound(rows) {
  const bars = document.createDocumentFragment();
  for (const [name, spans] of Object.entries(rows)) {
    for (const [first, end] of spans) {
      const bar = bars.appendChild(element(`span.${name}`));
      Object.assign(bar.style, { left: across(first), right: `calc(100% - ${across(end)})` });
    }
  }
  fill(byId("found"), bars);
}

// The address, and the controls that change it

function draw() {
  const [[name, value] = ["step", ""]] = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.includes(name) ? name : "step";
  const hasSteps = view === "step" || view === "saving";
  if (hasSteps) chosen.step = /^\d+$/.test(value) ? Math.min(Math.max(Number(value) - 1, 0), now) : latest;
  if (view === "edit") chosen.edit = edits.get(Number(value)) ?? chosen.edit;
  query.value = view === "search" ? value : "";
  for (const name of ["step", "saving"]) byId(`tab-${name}`).setAttribute("href", `#${name}=${chosen.step + 1}`);
  chosen.view = view;

  const focused = document.activeElement;
  for (const section of document.querySelectorAll(".view"))
    section.toggleAttribute("hidden", !section.id.startsWith(`view-${view}`));
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.id === `tab-${view}` ? "page" : null;
  byId("stepper").hidden = !hasSteps || now === 0;
  for (const input of stepInputs) input.value = String(chosen.step + 1);
  drawFound({});
  drawMarks();
  if (view === "edit" && chosen.edit) pointAt(chosen.edit.step, chosen.edit.step);
  else pointAt(chosen.step, chosen.step + 0.5);
  if (view === "step") drawStep();
  if (view === "edit") drawEdit();
  if (view === "search") drawSearch();

  // A link that was followed may have gone with its view. The keyboard then goes on from the new one.
  if (focused?.matches(".view a") && !focused.checkVisibility() && !document.activeElement?.matches("#edit-list a")) {
    Object.assign(byId(`view-${view}`), { tabIndex: -1 }).focus({ preventScroll: true });
    if (byId(`view-${view}`).getBoundingClientRect().top < 0) scrollTo(0, 0);
  }
}

/**
 * Moves within a view leave one entry in the browser's history.
 * @param {string} view @param {string | number} value
 */
function go(view, value) {
  const address = `#${new URLSearchParams([[view, String(value)]])}`;
  if (view === chosen.view) location.replace(address);
  else location.assign(address);
}

for (const input of stepInputs) {
  input.addEventListener("input", () => input.value && go(chosen.view, input.value));
}
newestFirst.addEventListener("change", drawStep);
onlyCompactions.addEventListener("change", drawEdit);
// On a narrow screen the details are below the chart and the list.
for (const links of [byId("marks"), byId("edit-list")]) {
  const showDetails = () => byId("edit-details").querySelector("h2")?.scrollIntoView({ block: "center" });
  links.addEventListener("click", () => matchMedia("(max-width: 48rem)").matches && setTimeout(showDetails, DRAW_MS));
}
query.addEventListener("input", () => go("search", query.value));
query.addEventListener("keydown", ({ key }) => key === "Enter" && go("search", query.value));
for (const plot of document.querySelectorAll("svg")) {
  plot.addEventListener("click", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    go(chosen.view === "saving" ? "saving" : "step", Math.floor((now * (clientX - left)) / width) + 1);
  });
}
byId("edit-list").addEventListener("keydown", (event) => {
  const listed = listedEdits();
  const at = chosen.edit ? listed.indexOf(chosen.edit) : 0;
  const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: listed.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  if (listed[to]) go("edit", listed[to].seq);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === query) return;
  event.preventDefault();
  query.select();
});
addEventListener("hashchange", draw);
addEventListener("resize", drawMarks);
draw();
