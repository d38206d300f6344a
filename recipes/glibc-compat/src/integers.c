/* C23's strtol and its kin, which accept the prefix 0b in bases 0 and 2. */
#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

#include "compat.h"
#include "number.h"

/* Reads a number with the prefix into `number`. Returns false, and does nothing, for other text. */
#define BINARY_READER(name, Char)                                                              \
    static bool name(const Char *text, Char **end, int base, struct number *number) {          \
        number->is_negative = *text == '-';                                                    \
        if (*text == '-' || *text == '+') text++;                                              \
        bool has_prefix = text[0] == '0' && (text[1] == 'b' || text[1] == 'B');                \
        if ((base != 0 && base != 2) || !has_prefix || (text[2] != '0' && text[2] != '1'))     \
            return false;                                                                      \
        for (text += 2; *text == '0' || *text == '1'; text++) add_digit(number, *text - '0', 2); \
        if (end) *end = (Char *)text;                                                          \
        return true;                                                                           \
    }

BINARY_READER(read_binary_char, char)
BINARY_READER(read_binary_wchar_t, wchar_t)

#define BODY(Char, is_space, value_of, old_function)                             \
    {                                                                            \
        const Char *next = text;                                                 \
        while (is_space) next++;                                                 \
        struct number number = {0};                                              \
        bool is_binary = read_binary_##Char(next, end, base, &number);           \
        return is_binary ? value_of(number) : old_function;                      \
    }

/* On x86-64, long long and intmax_t are long, so each of these is a function for long. */
#define PARSER(name, Long, value_of, Char, is_space, old)                        \
    Long compat___isoc23_##name(const Char *text, Char **end, int base)          \
        BODY(Char, is_space(*next), value_of, old(text, end, base))              \
    SUPPLY(__isoc23_##name)

#define LOCALE_PARSER(name, Long, value_of, Char, is_space, old)                           \
    Long compat___isoc23_##name(const Char *text, Char **end, int base, locale_t locale)   \
        BODY(Char, is_space(*next, locale), value_of, old(text, end, base, locale))        \
    SUPPLY(__isoc23_##name)

#define IS_SPACE(byte) isspace((unsigned char)(byte))
#define IS_SPACE_L(byte, locale) isspace_l((unsigned char)(byte), locale)

#define FAMILY(prefix, Char, is_space, is_space_l)                                               \
    PARSER(prefix##l, long, signed_value, Char, is_space, prefix##l);                            \
    PARSER(prefix##ll, long, signed_value, Char, is_space, prefix##l);                           \
    PARSER(prefix##imax, long, signed_value, Char, is_space, prefix##l);                         \
    PARSER(prefix##ul, unsigned long, unsigned_value, Char, is_space, prefix##ul);               \
    PARSER(prefix##ull, unsigned long, unsigned_value, Char, is_space, prefix##ul);              \
    PARSER(prefix##umax, unsigned long, unsigned_value, Char, is_space, prefix##ul);             \
    LOCALE_PARSER(prefix##l_l, long, signed_value, Char, is_space_l, prefix##l_l);               \
    LOCALE_PARSER(prefix##ll_l, long, signed_value, Char, is_space_l, prefix##l_l);              \
    LOCALE_PARSER(prefix##ul_l, unsigned long, unsigned_value, Char, is_space_l, prefix##ul_l);  \
    LOCALE_PARSER(prefix##ull_l, unsigned long, unsigned_value, Char, is_space_l, prefix##ul_l)

FAMILY(strto, char, IS_SPACE, IS_SPACE_L);
FAMILY(wcsto, wchar_t, iswspace, iswspace_l);
