/* report_html.c: draw the figures as one page, with no script and nothing to fetch. */
#include <math.h>

#include "report.h"

enum {
    WIDTH = 540,
    HEIGHT = 210,
    LEFT = 52,
    RIGHT = WIDTH - 24,
    TOP = 10,
    BOTTOM = HEIGHT - 36,
    SERIES_MAX = 3,
    NINES = 4,
};

struct series {
    const char *key, *label;
};

struct chart {
    const char *title;
    const char *list; /* the member of the figures that holds the points */
    struct series series[SERIES_MAX];
    double unit;
    bool logarithmic;
    bool by_percentile; /* else by time, with the faults marked */
};

/* A chart's ranges; on a logarithmic one, `low` and `high` are exponents. */
struct frame {
    const struct chart *chart;
    double seconds, low, high, step;
};

static const struct chart charts[] = {
    {"Throughput, a second",
     "timeline",
     {{"answers_per_second", "answers"}, {"errors_per_second", "errors"}},
     .unit = 1},
    {"Latency, ms", "timeline", {{"p50_ms", "p50"}, {"p99_ms", "p99"}}, 1, .logarithmic = true},
    {"Latency by percentile, ms",
     "distribution",
     {{"ms", "successes"}},
     .unit = 1,
     .logarithmic = true,
     .by_percentile = true},
    {"Private memory, MiB",
     "memory",
     {{"router", "router"}, {"supervisor", "supervisor"}, {"workers", "workers and the rest"}},
     .unit = 1024 * 1024},
};

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1120px;"
    "margin:24px auto;padding:0 16px}"
    "h1{font-size:22px;padding:12px 16px;border-radius:6px;color:#fff;background:#b3261e}"
    "h1.passed{background:#1b6e3c}h2{font-size:15px;margin:16px 0 0}"
    "th{text-align:left;vertical-align:top;padding-right:20px;white-space:nowrap}"
    "td,li{overflow-wrap:anywhere}"
    "main{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(440px,100%),1fr));"
    "gap:0 24px}"
    "svg text{font-size:11px;fill:#556}.grid{stroke:#e3e6ea}"
    "path{fill:none;stroke:currentColor;stroke-width:1.6;stroke-linejoin:round;"
    "stroke-linecap:round}"
    ".s0{color:#1f66c1}.s1{color:#d1660f}.s2{color:#6b7280}"
    ".major{stroke:#b3261e;stroke-dasharray:3 3}.minor{stroke:#b3261e}rect{fill:#7a3db8}"
    "h2 span{font-weight:400;font-size:13px;margin-left:12px}p{color:#556;font-size:13px}";

static void put_text(FILE *file, struct buf *text)
{
    for (const char *at = buf_text(text); *at != '\0'; at++) {
        if (strchr("<>&\"'", *at) != NULL)
            fprintf(file, "&#%d;", *at);
        else
            fputc(*at, file);
    }
    buf_clear(text);
}

/* 1, 2 or 5 times a power of ten, such that about five steps cover the range. */
static double round_step(double range)
{
    const double power = pow(10, floor(log10(range / 5))), rest = range / 5 / power;

    return power * (rest <= 1 ? 1 : rest <= 2 ? 2 : rest <= 5 ? 5 : 10);
}

/* NAN where there is no value. */
static double value_of(const struct chart *chart, json_t *point, const struct series *series)
{
    json_t *member = series->key != NULL ? json_object_get(point, series->key) : NULL;
    const double value = json_number_value(member) / chart->unit;

    if (!json_is_number(member))
        return NAN;
    return chart->logarithmic ? log10(fmax(value, 1e-3)) : value;
}

static struct frame frame_for(const struct chart *chart, json_t *root)
{
    struct frame frame = {chart, fmax(report_number(root, "seconds"), 0.05), INFINITY, -INFINITY,
                          1};
    json_t *point;
    size_t i;

    json_array_foreach (json_object_get(root, chart->list), i, point) {
        for (int s = 0; s < SERIES_MAX; s++) {
            frame.low = fmin(frame.low, value_of(chart, point, &chart->series[s]));
            frame.high = fmax(frame.high, value_of(chart, point, &chart->series[s]));
        }
    }
    if (!chart->logarithmic || frame.low > frame.high) {
        frame.low = 0;
        frame.high = fmax(frame.high, 1);
    }
    if (!chart->logarithmic)
        frame.step = round_step(frame.high);
    frame.low = floor(frame.low);
    frame.high = fmax(ceil(frame.high / frame.step) * frame.step, frame.low + frame.step);
    return frame;
}

static double x_at(double share)
{
    return LEFT + fmin(share, 1) * (RIGHT - LEFT);
}

static double x_of(const struct frame *frame, json_t *point)
{
    if (frame->chart->by_percentile)
        return x_at(-log10(1 - report_number(point, "percentile") / 100) / NINES);
    return x_at(report_number(point, "seconds") / frame->seconds);
}

static double y_of(const struct frame *frame, double value)
{
    return BOTTOM - (value - frame->low) / (frame->high - frame->low) * (BOTTOM - TOP);
}

static void draw_axes(FILE *file, const struct frame *frame)
{
    static const char label[] = "<text x='%.1f' y='%d' text-anchor='middle'>%g%s</text>";
    const double time_step = round_step(frame->seconds);

    for (int i = 0; i <= lround((frame->high - frame->low) / frame->step); i++) {
        const double value = frame->low + i * frame->step, y = y_of(frame, value);
        const double shown = frame->chart->logarithmic ? pow(10, value) : value;

        fprintf(file,
                "<line class='grid' x1='%d' x2='%d' y1='%.1f' y2='%.1f'/>"
                "<text x='%d' y='%.1f' text-anchor='end'>%g%s</text>",
                LEFT, RIGHT, y, y, LEFT - 6, y + 4, shown >= 1e4 ? shown / 1000 : shown,
                shown >= 1e4 ? "k" : "");
    }
    for (int i = 0; frame->chart->by_percentile && i <= NINES; i++)
        fprintf(file, label, x_at((double)i / NINES), HEIGHT - 6, 100 - pow(10, 2 - i), "%");
    for (int i = 0; !frame->chart->by_percentile && i * time_step <= frame->seconds; i++)
        fprintf(file, label, x_at(i * time_step / frame->seconds), HEIGHT - 6, i * time_step, " s");
}

/* The marks' names are our own, so they need no escaping. */
static void draw_faults(FILE *file, const struct frame *frame, json_t *root)
{
    json_t *timeline = json_object_get(root, "timeline"), *item;
    const double width = (double)(RIGHT - LEFT) / (double)MAX(json_array_size(timeline), 1);
    double most = 1;
    size_t i;

    json_array_foreach (timeline, i, item)
        most = fmax(most, report_number(item, "faults"));
    json_array_foreach (timeline, i, item) {
        const double faults = report_number(item, "faults");

        if (faults > 0)
            fprintf(file,
                    "<rect x='%.1f' y='%d' width='%.1f' height='6' opacity='%.2f'>"
                    "<title>%.0f faults</title></rect>",
                    x_of(frame, item), BOTTOM + 11, width, 0.15 + 0.85 * faults / most, faults);
    }
    json_array_foreach (json_object_get(root, "marks"), i, item) {
        const char *event = report_string(item, "event");
        const bool is_major = strstr(event, "router") != NULL || strstr(event, "template") != NULL;

        fprintf(file,
                "<line class='%s' x1='%.1f' x2='%.1f' y1='%d' y2='%d'><title>%s</title></line>",
                is_major ? "major" : "minor", x_of(frame, item), x_of(frame, item),
                is_major ? TOP : BOTTOM + 2, BOTTOM + 9, event);
    }
}

static void draw_series(FILE *file, const struct frame *frame, json_t *points, int index)
{
    bool is_joined = false;
    json_t *point;
    size_t i;

    fprintf(file, "<path class='s%d' d='", index);
    json_array_foreach (points, i, point) {
        const double value = value_of(frame->chart, point, &frame->chart->series[index]);

        if (!isnan(value))
            fprintf(file, "%c%.1f %.1f%s", is_joined ? 'L' : 'M', x_of(frame, point),
                    y_of(frame, value), is_joined ? "" : "h0");
        is_joined = !isnan(value);
    }
    fputs("'/>", file);
}

static void draw_chart(FILE *file, const struct chart *chart, json_t *root)
{
    json_t *points = json_object_get(root, chart->list);
    const struct frame frame = frame_for(chart, root);

    if (json_array_size(points) == 0)
        return;
    fprintf(file, "<section><h2>%s", chart->title);
    for (int s = 0; s < SERIES_MAX && chart->series[s].key != NULL; s++)
        fprintf(file, "<span class='s%d'>&#9632; %s</span>", s, chart->series[s].label);
    fprintf(file, "</h2>\n<svg viewBox='0 0 %d %d' role='img' aria-label='%s'>", WIDTH, HEIGHT,
            chart->title);
    draw_axes(file, &frame);
    if (!chart->by_percentile)
        draw_faults(file, &frame, root);
    for (int s = 0; s < SERIES_MAX && chart->series[s].key != NULL; s++)
        draw_series(file, &frame, points, s);
    fputs("</svg></section>\n", file);
}

static void write_summary(FILE *file, json_t *root)
{
    struct buf text = {0};
    json_t *violation;
    size_t i;

    fprintf(file, "<h1 class='%s'>", report_string(root, "verdict"));
    report_headline(&text, root);
    put_text(file, &text);
    fputs("</h1>\n<ul>", file);
    json_array_foreach (json_object_get(root, "violations"), i, violation) {
        fputs("<li>", file);
        report_violation(&text, violation);
        put_text(file, &text);
        fputs("</li>\n", file);
    }
    fputs("</ul>\n<table>", file);
    for (const struct report_row *row = report_rows; row->label != NULL; row++) {
        row->write(&text, root);
        if (text.size == 0)
            continue;
        fprintf(file, "<tr><th>%s</th><td>", row->label);
        put_text(file, &text);
        fputs("</td></tr>\n", file);
    }
    fputs("</table>\n", file);
    buf_release(&text);
}

void report_html(FILE *file, json_t *root)
{
    fprintf(file,
            "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
            "<meta name='viewport' content='width=device-width,initial-scale=1'>"
            "<title>mwpool-stress: %s %s</title>\n<style>%s</style></head><body>\n",
            report_string(root, "scenario"), report_string(root, "verdict"), style);
    write_summary(file, root);
    fputs("<main>\n", file);
    for (size_t i = 0; i < COUNT_OF(charts); i++)
        draw_chart(file, &charts[i], root);
    fputs("</main>\n", file);
    if (report_number(root, "fault_count") > 0 || json_array_size(json_object_get(root, "marks")))
        fputs("<p>A dashed line is a signal to the router or a template, and a red tick is any "
              "other event from outside; point at one for its name. The purple band is darker "
              "where there were more faults.</p>\n",
              file);
    fputs("</body></html>\n", file);
}
