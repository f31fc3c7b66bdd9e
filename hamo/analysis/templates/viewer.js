// Model and user text only ever becomes text nodes.
(async () => {
  const byId = (id) => document.getElementById(id);
  const bytes = Uint8Array.from(atob(byId("episode-data").textContent), (sign) => sign.charCodeAt(0));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const pick = (name) => byId(`pick-${name}`);
  const distinct = (rows, key) => [...new Set(rows.map((row) => String(row[key])))].map((value) => [value, value]);
  const transcript = (series, stage, episode) => data.transcripts[`${data.series.indexOf(series)}/${stage.stage}/${episode}`];

  // Offers the options, and takes the first of the wishes that is among them.
  function offer(name, options, ...wishes) {
    pick(name).replaceChildren(...options.map(([value, label]) => new Option(label, value)));
    const values = options.map(([value]) => String(value));
    return (pick(name).value = wishes.map(String).find((wish) => values.includes(wish)) ?? values[0]);
  }

  function add(parent, tag, text, style = "") {
    parent.append(Object.assign(document.createElement(tag), { textContent: text, className: style }));
  }

  function showSide(name, series, stage, episode) {
    const side = byId(`side-${name}`);
    const played = transcript(series, stage, episode);
    side.replaceChildren();
    const ending = data.endings[stage.endings[episode]].replace("_", " ");
    add(side, "h3", `Stage ${stage.stage}, ${stage.trained || "untrained"}: ${stage.scores[episode]}, ${ending}`);
    if (!played) return add(side, "div", "This transcript did not fit the page. It is in episodes.parquet.");
    byId("goal").textContent = played.goal;
    add(side, "div", played.cards.length ? `Retrieved: ${played.cards.join(", ")}` : "No card", "mark");
    if (played.experience) add(side, "div", played.experience.trim(), "card");
    add(side, "div", played.opening, "opening");
    for (const turn of played.transcript) {
      add(side, "div", turn.reply, turn.valid === false ? "reply invalid" : "reply");
      const marks = [
        turn.action !== null && turn.action !== turn.reply.trim() && `read as: ${turn.action}`,
        turn.cut_off && "cut off",
        turn.valid === false && "invalid",
        turn.score !== null && `score ${Math.round(turn.score * 10) / 10}`,
      ];
      add(side, "div", marks.filter(Boolean).join(", "), "mark");
      if (turn.observation !== null) add(side, "div", turn.observation, "observation");
    }
  }

  const teaches = (trained, domain) => trained === domain || trained.replace(/-\d+$/, "") === domain;

  // What is not wished for gets a telling default: the stage that taught the domain, against the last.
  function show(wish) {
    let rows = data.series;
    for (const key of ["arm", "seed", "domain"]) {
      const value = offer(key, distinct(rows, key), wish[key]);
      rows = rows.filter((row) => String(row[key]) === value);
    }
    const [series] = rows;
    const stages = series.stages.map(({ stage, trained }) => [stage, `${stage} ${trained || "untrained"}`]);
    const stageOf = (value) => series.stages.find(({ stage }) => String(stage) === value);
    const after = stageOf(offer("after", stages, wish.after, stages.at(-1)[0]));
    const taught = series.stages.findLast(({ stage, trained }) => stage < after.stage && teaches(trained, series.domain));
    const before = stageOf(offer("before", stages, wish.before, taught?.stage));

    const tasks = data.lists[series.tasks];
    const change = (episode) => after.scores[episode] - before.scores[episode];
    const episodes = after.scores.map((_, episode) => [episode, Boolean(transcript(series, after, episode))]);
    episodes.sort(([a, hasA], [b, hasB]) => hasB - hasA || change(a) - change(b));
    const label = ([episode, kept]) =>
      `${before.scores[episode]} \u2192 ${after.scores[episode]} \u00a0 ${tasks[episode % tasks.length]}` +
      (after.scores.length > tasks.length ? `, repeat ${Math.floor(episode / tasks.length)}` : "") +
      (kept ? "" : " (score only)");
    offer("task", episodes.map((entry) => [entry[0], label(entry)]));
    pick("task").onchange = () => {
      byId("goal").textContent = "";
      showSide("before", series, before, Number(pick("task").value));
      showSide("after", series, after, Number(pick("task").value));
    };
    pick("task").onchange();
  }

  const chosen = (...names) => Object.fromEntries(names.map((name) => [name, pick(name).value]));
  for (const name of ["arm", "seed", "before", "after"]) {
    pick(name).onchange = () => show(chosen("arm", "seed", "domain", "before", "after"));
  }
  pick("domain").onchange = () => show(chosen("arm", "seed", "domain", "after"));
  for (const button of document.querySelectorAll(".matrix button")) {
    button.onclick = () => {
      const { arm, domain, stage } = button.dataset;
      const having = data.series.filter(
        (row) => row.arm === arm && row.domain === domain && row.stages.some((each) => String(each.stage) === stage),
      );
      const seed = (having.find((row) => String(row.seed) === pick("seed").value) ?? having[0])?.seed;
      show({ arm, domain, seed, after: stage });
      byId("episodes").scrollIntoView();
    };
  }
  const reference = data.series.filter((row) => row.arm === byId("viewer").dataset.reference);
  const earliest = reference.find((row) => teaches(row.stages[1]?.trained ?? "", row.domain));
  if (data.series.length) show({ arm: reference[0]?.arm, domain: earliest?.domain });
})();
