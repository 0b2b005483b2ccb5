//! `required` for partial records, which is judged on the row as merged with the stored one.

use crate::error::Result;
use crate::flow::{Load, Relation, stage_name};
use crate::plan::Pipeline;
use crate::plan::layout::Extra;
use crate::postgres::{NO_NESTED_LOOPS, Sql, literal, qualified};
use crate::state::Store;
use crate::text;

/// Moves each record that would leave a required column null from the stage to the rejects, and
/// says whether there were any. `stored` says which tables exist.
pub async fn reject_incomplete(store: &Store, pipeline: &Pipeline, load: &mut Load, stored: &[bool]) -> Result<bool> {
    let relations = Relation::all(pipeline, load);
    let Some(root) = pipeline.root().map(|root| &relations[root]).filter(|root| root.has(Extra::Record)) else {
        return Ok(false);
    };
    let gaps: Vec<_> = relations
        .iter()
        .zip(stored)
        .filter(|(relation, _)| relation.has(Extra::Absent))
        .flat_map(|(r, stored)| gaps(r, *stored))
        .collect();
    if gaps.is_empty() {
        return Ok(false);
    }
    let key = root.each(root.table.key.iter().copied(), " || ', ' || ", |n, column| {
        format!("{} || s.{column}::text", literal(format!("{} = ", root.table.key_names()[n])))
    });
    let reject = r#"insert into _apiloader_rejects (run_id, delivery, pipeline, reason, record, "row", lookups, partial, listing, key, version)
        select distinct on (s._delivery) $1, s._delivery, $2, g.reason || ', in the record with ' || $3, split_part(s._record, chr(1), 1),
            nullif(split_part(s._record, chr(1), 2), ''), nullif(split_part(s._record, chr(1), 3), ''), true, 0, s._key, $4
        from $5 s join $6 g(delivery, reason) on g.delivery = s._delivery where s._record is not null on conflict do nothing"#;
    let version = Sql(root.extra("s", Extra::Version));
    let found = qualified(&pipeline.schema, &stage_name(load.run_id, "gaps"));
    let reject =
        store.sql(reject, &[&load.run_id, &pipeline.name, &Sql(key), &version, &Sql(&root.stage), &Sql(&found)]);
    let remove = "delete from $1 where _delivery in (select delivery from _apiloader_rejects where run_id = $2)";
    let removals = relations.iter().map(|relation| store.sql(remove, &[&Sql(&relation.stage), &load.run_id]));
    // Only finding the gaps looks up stored rows.
    let first =
        [format!("create unlogged table {found} as {}", gaps.join(" union all ")), NO_NESTED_LOOPS.to_owned(), reject];
    let steps = first.into_iter().chain(removals).chain([format!("drop table {found}")]);
    let outcomes = store.transaction(&text::join(steps, ";\n")).await?;
    load.tables.iter_mut().zip(&outcomes[3..]).for_each(|(table, outcome)| table.rows -= outcome.affected);
    Ok(outcomes[2..].iter().any(|outcome| outcome.affected > 0))
}

/// For each required column, a query for the deliveries that leave it null, with the reason.
fn gaps(relation: &Relation, is_stored: bool) -> Vec<String> {
    let Relation { table, stage, target, .. } = relation;
    let gap = |(position, column): (usize, &crate::plan::Column)| {
        let name = relation.column(position);
        let reason = format!(
            "{}.{} ({}): an absent field with no stored value is not allowed by `required`",
            table.name,
            column.name,
            column.origin()
        );
        let mut query = format!(
            "select s._delivery, {} from {stage} s where {} and s.{name} is null",
            literal(reason),
            relation.is_row("s")
        );
        if is_stored {
            let (same_key, is_open) = (relation.same_key("t", "s"), relation.is_open("t"));
            query += &format!(
                " and not exists (select from {target} t where {same_key} and {is_open} and t.{name} is not null)"
            );
        }
        query
    };
    table.value_columns().filter(|(_, column)| column.required).map(gap).collect()
}
