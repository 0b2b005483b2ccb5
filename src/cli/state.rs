//! `state show`, `state set` and `state reset`.

use serde_json::json;

use super::args::{Choice, One, Shared, State};
use super::grid::grid;
use super::output;
use super::session::Session;
use crate::config::{Mode, Project};
use crate::error::{Error, Result};
use crate::flow::Bookmark;
use crate::plan::{By, Pipeline, Style};
use crate::state::lease::Lease;
use crate::state::watermarks::{self, Watermark};
use crate::state::{Store, pipelines};
use crate::{json, processor, time};

/// Of a pipeline with very many `for_each` rows, the earliest are shown.
const MAX_SHOWN: usize = 1000;

pub async fn state(project: &Project, action: State, shared: &Shared) -> Result<()> {
    let name = match action {
        State::Show { choice } => return show(project, &choice, shared).await,
        State::Set { one, value, row } => {
            let set = |store: &Store, pipeline: &Pipeline, row: Option<&str>| {
                let row = row.or(pipeline.for_each.is_none().then_some(""));
                let set = watermarks::set_sql(store, &pipeline.name, row, &typed_watermark(pipeline, &value)?);
                Ok(format!(
                    "{};\n{set}",
                    pipelines::remember_sql(store, &pipeline.name, Some(&pipeline.identity), None)
                ))
            };
            let (name, changed) = change(project, &one, row.as_deref(), set).await?;
            let none_yet =
                "no `for_each` row has a watermark yet. Name one with --row, or set `incremental.start` for all.";
            (changed > 0).then_some(name).ok_or_else(|| Error::invalid(none_yet))?
        }
        State::Reset { one, row } => {
            let reset = |store: &Store, pipeline: &Pipeline, row: Option<&str>| match row {
                Some(row) => Ok(watermarks::forget_sql(store, &pipeline.name, row)),
                None => Ok(pipelines::reset_sql(store, &pipeline.name)),
            };
            change(project, &one, row.as_deref(), reset).await?.0
        }
    };
    show(project, &Choice { pipeline: vec![name], ..Choice::default() }, shared).await
}

/// Runs the SQL under the pipeline's lock, so that no run overwrites it. Returns the pipeline's name, and
/// the rows that its last statement changed.
async fn change(
    project: &Project,
    one: &One,
    row: Option<&str>,
    sql: impl Fn(&Store, &Pipeline, Option<&str>) -> Result<String>,
) -> Result<(String, u64)> {
    let pipeline = one.plan(project, Mode::Checking)?;
    if row.is_some() && pipeline.for_each.is_none() {
        return Err(Error::invalid(format!("--row needs `for_each`, which `{}` does not have.", pipeline.name)));
    }
    Session::with(project, async |session| {
        let store = session.stores().open(&pipeline.schema).await?;
        let sql = sql(&store, &pipeline, row)?;
        let lease = Lease::acquire_alone(&store, &pipeline.name).await?;
        let changed = store.transaction(&format!("{};\n{sql}", pipelines::enrol_sql(&store, &pipeline.name))).await;
        Ok((pipeline.name.clone(), lease.release().await.and(changed)?.pop().unwrap_or_default().affected))
    })
    .await
}

fn typed_watermark(pipeline: &Pipeline, typed: &str) -> Result<Watermark> {
    let Some(incremental) = &pipeline.incremental else {
        return Err(Error::invalid(format!("`{}` has no `incremental`, and so no watermark.", pipeline.name)));
    };
    if incremental.by != By::Position {
        let value = incremental.scale.parse(typed, &pipeline.api.timezone).map_err(Error::invalid)?;
        if incremental.scale.is_time() && value > time::now() {
            return Err(Error::invalid(format!("{typed} is in the future, so changes until then would be missed.")));
        }
        return Ok(Watermark { value: Some(value), ..Watermark::default() });
    }
    let number = || typed.parse().map_err(|_| Error::invalid(format!("`{typed}` is not a whole number.")));
    let bookmark = match pipeline.listing.pagination.style {
        Style::Offset { .. } => Bookmark::Offset { at: number()?, anchors: Vec::new() },
        Style::Page { .. } => Bookmark::Page(number()?),
        _ if typed.starts_with("https://") || typed.starts_with("http://") => Bookmark::Url(typed.to_owned()),
        Style::NextUrl { .. } | Style::LinkHeader { .. } => {
            return Err(Error::invalid("this pipeline's position is a whole URL. Start it with https://."));
        }
        _ => Bookmark::Cursor(json::quote(typed)),
    };
    Ok(Watermark { position: Some(bookmark.to_json()), ..Watermark::default() })
}

async fn show(project: &Project, choice: &Choice, shared: &Shared) -> Result<()> {
    let chosen = processor::choose(project, choice.names(project)?, Mode::Checking);
    Session::with(project, async |session| {
        let (mut rows, mut documents) = (Vec::new(), Vec::new());
        for each in chosen {
            let pipeline = each.plan?;
            let stored = match session.stores().open_existing(&pipeline.schema).await? {
                Some(store) => watermarks::earliest(&store, &each.name, MAX_SHOWN).await?,
                None => Vec::new(),
            };
            let cells = |(row, mark): &(String, Watermark)| {
                let set_at = mark.updated_at.map(time::print_to_second);
                vec![
                    each.name.clone(),
                    row.clone(),
                    mark.print(&pipeline).unwrap_or_default(),
                    set_at.unwrap_or_default(),
                ]
            };
            let own: Vec<_> = stored.iter().map(cells).collect();
            let marks: Vec<_> =
                own.iter().map(|row| json!({ "row": row[1], "watermark": row[2], "set_at": row[3] })).collect();
            documents.push(json!({ "name": each.name, "watermarks": marks }));
            rows.extend(own.is_empty().then(|| vec![each.name.clone(), String::new(), "none".to_owned()]));
            rows.extend(own);
        }
        if shared.json {
            output::json(&json!({ "database": session.label(), "pipelines": documents }));
        } else {
            output::line(format!(
                "{}\nDatabase: {}",
                grid(&["pipeline", "row", "watermark", "set at"], rows),
                session.label()
            ));
        }
        Ok(())
    })
    .await
}
