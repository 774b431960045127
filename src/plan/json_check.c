/* json_check.c: check the form of JSON text, in one pass that allocates nothing. Runs in
 * `mwpool run`. jansson would build a tree a hundred times the text's size, and refuses some of
 * what Python takes: NaN, Infinity, any exponent and any \u escape. */
#include "plan/json_check.h"

#include "base/text.h"

#define DIGITS "0123456789"

enum {
    DEPTH_MAX = 2048
};

static void skip(struct span *rest, size_t size)
{
    *rest = (struct span){rest->data + size, rest->size - size};
}

static bool take_word(struct span *rest, const char *word)
{
    const size_t size = strlen(word);
    bool found = rest->size >= size && memcmp(rest->data, word, size) == 0;

    if (found)
        skip(rest, size);
    return found;
}

static bool take_one_of(struct span *rest, const char *set)
{
    bool found = rest->size > 0 && rest->data[0] != '\0' && strchr(set, rest->data[0]) != NULL;

    if (found)
        skip(rest, 1);
    return found;
}

/* False if there is not even one. */
static bool take_all_of(struct span *rest, const char *set)
{
    const size_t before = rest->size;

    while (take_one_of(rest, set))
        continue;
    return rest->size < before;
}

static void skip_blanks(struct span *rest)
{
    take_all_of(rest, " \t\r\n");
}

static bool take_mark(struct span *rest, const char *mark)
{
    skip_blanks(rest);
    return take_one_of(rest, mark);
}

static bool take_escape(struct span *rest)
{
    if (!take_word(rest, "u"))
        return take_one_of(rest, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++) {
        if (!take_one_of(rest, DIGITS "abcdefABCDEF"))
            return false;
    }
    return true;
}

/* From after its opening quote. */
static bool take_string(struct span *rest)
{
    while (rest->size > 0) {
        const unsigned char byte = (unsigned char)rest->data[0];

        skip(rest, 1);
        if (byte == '"')
            return true;
        if (byte < ' ' || (byte == '\\' && !take_escape(rest)))
            return false;
    }
    return false;
}

static bool take_number(struct span *rest)
{
    take_word(rest, "-");
    if (!take_word(rest, "0") && !take_all_of(rest, DIGITS))
        return false;
    if (take_word(rest, ".") && !take_all_of(rest, DIGITS))
        return false;
    if (!take_one_of(rest, "eE"))
        return true;
    take_one_of(rest, "+-");
    return take_all_of(rest, DIGITS);
}

static bool take_key(struct span *rest)
{
    return take_mark(rest, "\"") && take_string(rest) && take_mark(rest, ":");
}

static bool take_value(struct span *rest, unsigned depth);

/* From after its opening bracket. */
static bool take_container(struct span *rest, bool is_map, unsigned depth)
{
    const char *close = is_map ? "}" : "]";

    if (take_mark(rest, close))
        return true;
    do {
        if ((is_map && !take_key(rest)) || !take_value(rest, depth + 1))
            return false;
    } while (take_mark(rest, ","));
    return take_mark(rest, close);
}

static bool take_value(struct span *rest, unsigned depth)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};

    skip_blanks(rest);
    if (take_word(rest, "\""))
        return take_string(rest);
    if (take_one_of(rest, "[{"))
        return depth < DEPTH_MAX && take_container(rest, rest->data[-1] == '{', depth);
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (take_word(rest, words[i]))
            return true;
    }
    return take_number(rest);
}

bool json_check(struct span text)
{
    take_word(&text, "\xef\xbb\xbf");
    if (!text_is_utf8(text) || !take_value(&text, 0))
        return false;
    skip_blanks(&text);
    return text.size == 0;
}
