$1;

with clock as materialized (
    select (extract(epoch from clock_timestamp()) * 1e6)::bigint as now
), rules as materialized (
    select *, coalesce((select max(n) from _apiloader_sends s where s.limiter = r.limiter), 0) + 1 as next
    from (values $3) r(limiter, back, gap)
), turn as (
    select
        now,
        coalesce((select until - now from _apiloader_pauses where api = $2), 0) as pause,
        greatest(now, (
            select max((select at + gap from _apiloader_sends s where s.limiter = r.limiter and s.n = r.next - r.back)) from rules r
        )) as at
    from clock
), booked as (
    insert into _apiloader_sends
    select distinct limiter, next, at from rules, turn where pause <= 0 and at <= now + $4
), pruned as (
    -- One send leaves the log for each that enters, once no rule reaches back to it.
    delete from _apiloader_sends s
    using (select limiter, min(next - back) - 1 as n from rules group by limiter) old
    where s.limiter = old.limiter and s.n = old.n
)
select pause, at - now from turn
