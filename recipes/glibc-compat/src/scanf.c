/* C23's scanf, which adds the prefix 0b to %i, the conversion %b, and the lengths wN and wfN.
 *
 * A format with none of them goes to the system's C99 scanf whole. Any other is taken one directive
 * at a time: the new kinds of integer are read here, and all the rest by the system.
 */
#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat.h"
#include "number.h"

/* With _GNU_SOURCE, the plain names are those from before C99, which read %a differently. */
extern int __isoc99_fscanf(FILE *, const char *, ...);
extern int __isoc99_vfscanf(FILE *, const char *, va_list);
extern int __isoc99_vsscanf(const char *, const char *, va_list);

#define DIGITS "0123456789"
enum { MISMATCH = -2 }; /* beside EOF, and a count of the characters that were read */

/* One directive: %[POSITION$][FLAGS][WIDTH][LENGTH]CONVERSION. */
struct directive {
    const char *flags, *length, *conversion, *end;
    int position, width;
    bool is_stored;
};

static struct directive parse_directive(const char *percent) {
    struct directive directive = {.flags = percent + 1};
    size_t digits = strspn(directive.flags, DIGITS);
    if (digits && directive.flags[digits] == '$') {
        directive.position = atoi(directive.flags);
        directive.flags += digits + 1;
    }
    const char *width = directive.flags + strspn(directive.flags, "*'I");
    directive.width = isdigit((unsigned char)*width) && atoi(width) > 0 ? atoi(width) : INT_MAX;
    directive.length = width + strspn(width, DIGITS);

    const char *next = directive.length;
    if (*next == 'w') {
        next += next[1] == 'f' ? 2 : 1;
        next += strspn(next, DIGITS);
    } else {
        next += strspn(next, "mhlqLjzt");
    }
    directive.conversion = next;
    directive.is_stored = *next != '%' && !memchr(directive.flags, '*', width - directive.flags);
    if (*next == '[') {
        next += next[1] == '^' ? 2 : 1;
        next = strchrnul(next + (*next == ']'), ']');
    }
    directive.end = next + (*next != '\0');
    return directive;
}

static bool is_read_here(struct directive directive) {
    return *directive.conversion == 'i' || *directive.conversion == 'b';
}

static bool needs_c23(const char *format) {
    while ((format = strchr(format, '%'))) {
        struct directive directive = parse_directive(format);
        if (is_read_here(directive) || *directive.length == 'w') return true;
        format = directive.end;
    }
    return false;
}

/* Returns the size of the integer that a directive stores, or 0 if its length is not valid. */
static size_t integer_size(struct directive directive) {
    const char *length = directive.length;
    if (length == directive.conversion) return sizeof(int);
    if (*length == 'h') return length[1] == 'h' ? sizeof(char) : sizeof(short);
    if (*length != 'w') return sizeof(long);
    bool is_fast = length[1] == 'f';
    int bits = atoi(length + 1 + is_fast);
    if (bits != 8 && bits != 16 && bits != 32 && bits != 64) return 0;
    return is_fast && bits > 8 ? sizeof(long) : (size_t)bits / 8;
}

/* x86-64 is little-endian, so a narrower integer is the start of a wider one. */
static void store(struct directive directive, void *destination, unsigned long value) {
    if (directive.is_stored) memcpy(destination, &value, integer_size(directive));
}

/* Has the system read `size` characters of a format, with one conversion at most. */
static int scan_piece(FILE *stream, const char *text, size_t size, void *destination) {
    char format[size + sizeof "%n"];
    strcpy(mempcpy(format, text, size), "%n");
    int count = MISMATCH;
    int result = destination ? __isoc99_fscanf(stream, format, destination, &count)
                             : __isoc99_fscanf(stream, format, &count);
    return result == EOF ? EOF : count;
}

static int scan_as_c99(FILE *stream, struct directive directive, void *destination) {
    static const char *const LENGTHS[] = {[1] = "hh", [2] = "h", [4] = "", [8] = "l"};
    char text[directive.end - directive.flags + sizeof "%hh"], *next = stpcpy(text, "%");
    next = mempcpy(next, directive.flags, directive.length - directive.flags);
    const char *rest = directive.length;
    if (*rest == 'w') {
        next = stpcpy(next, LENGTHS[integer_size(directive)]);
        rest = directive.conversion;
    }
    next = mempcpy(next, rest, directive.end - rest);
    return scan_piece(stream, text, next - text, destination);
}

/* A field of limited width, with one character of lookahead. */
struct field {
    FILE *stream;
    int width, count, next;
};

static void advance(struct field *field) {
    field->next = ++field->count < field->width ? getc(field->stream) : EOF;
}

static bool accept(struct field *field, int letter) {
    if (field->next != letter && field->next != toupper(letter)) return false;
    advance(field);
    return true;
}

static unsigned digit_value(int character) {
    if (isdigit(character)) return character - '0';
    return isxdigit(character) ? (character | 0x20) - 'a' + 10U : UINT_MAX;
}

static int scan_integer(FILE *stream, struct directive directive, void *destination) {
    int spaces = scan_piece(stream, " ", 1, NULL);
    struct field field = {stream, directive.width, 0, getc(stream)};
    if (field.next == EOF) return EOF;

    struct number number = {.is_negative = accept(&field, '-')};
    if (!number.is_negative) accept(&field, '+');
    bool is_binary = *directive.conversion == 'b', has_digits = false;
    unsigned base = is_binary ? 2 : 10;
    if (accept(&field, '0')) {
        if (accept(&field, 'b')) base = 2;
        else if (!is_binary && accept(&field, 'x')) base = 16;
        else has_digits = true, base = is_binary ? 2 : 8;
    }
    for (; digit_value(field.next) < base; advance(&field)) {
        add_digit(&number, digit_value(field.next), base);
        has_digits = true;
    }
    ungetc(field.next, stream);
    if (!has_digits) return MISMATCH;
    if (is_binary) store(directive, destination, unsigned_value(number));
    else store(directive, destination, signed_value(number));
    return spaces + field.count;
}

static void *argument_at(va_list arguments, int position) {
    va_list copy;
    va_copy(copy, arguments);
    void *argument = NULL;
    while (position-- > 0) argument = va_arg(copy, void *);
    va_end(copy);
    return argument;
}

static int scan_directives(FILE *stream, const char *format, va_list arguments) {
    int stored = 0, used_arguments = 0, total = 0, count = 0;
    for (; *format && count >= 0; total += count) {
        if (*format != '%') {
            size_t size = strcspn(format, "%");
            count = scan_piece(stream, format, size, NULL);
            format += size;
            continue;
        }
        struct directive directive = parse_directive(format);
        format = directive.end;
        if (!*directive.conversion || !integer_size(directive)) {
            errno = EINVAL;
            return stored;
        }
        void *destination = NULL;
        if (directive.is_stored)
            destination = argument_at(arguments, directive.position ?: ++used_arguments);
        if (*directive.conversion == 'n') {
            store(directive, destination, total);
            count = 0;
            continue;
        }
        count = is_read_here(directive) ? scan_integer(stream, directive, destination)
                                        : scan_as_c99(stream, directive, destination);
        stored += count >= 0 && directive.is_stored;
    }
    return count == EOF && !stored ? EOF : stored;
}

static void unlock(void *stream) { funlockfile(stream); }

int compat___isoc23_vfscanf(FILE *stream, const char *format, va_list arguments) {
    if (!needs_c23(format)) return __isoc99_vfscanf(stream, format, arguments);
    int result;
    flockfile(stream);
    pthread_cleanup_push(unlock, stream);
    result = scan_directives(stream, format, arguments);
    pthread_cleanup_pop(true);
    return result;
}
SUPPLY(__isoc23_vfscanf);

int compat___isoc23_vsscanf(const char *text, const char *format, va_list arguments) {
    if (!needs_c23(format)) return __isoc99_vsscanf(text, format, arguments);
    FILE *stream = fmemopen((char *)text, strlen(text), "r");
    if (!stream) return EOF;
    int result = scan_directives(stream, format, arguments);
    fclose(stream);
    return result;
}
SUPPLY(__isoc23_vsscanf);

int compat___isoc23_vscanf(const char *format, va_list arguments) {
    return compat___isoc23_vfscanf(stdin, format, arguments);
}
SUPPLY(__isoc23_vscanf);

#define WITH_ARGUMENTS(scan, source)                   \
    {                                                  \
        va_list arguments;                             \
        va_start(arguments, format);                   \
        int result = scan(source, format, arguments);  \
        va_end(arguments);                             \
        return result;                                 \
    }

int compat___isoc23_fscanf(FILE *stream, const char *format, ...)
    WITH_ARGUMENTS(compat___isoc23_vfscanf, stream)
SUPPLY(__isoc23_fscanf);

int compat___isoc23_sscanf(const char *text, const char *format, ...)
    WITH_ARGUMENTS(compat___isoc23_vsscanf, text)
SUPPLY(__isoc23_sscanf);

int compat___isoc23_scanf(const char *format, ...) WITH_ARGUMENTS(compat___isoc23_vfscanf, stdin)
SUPPLY(__isoc23_scanf);
