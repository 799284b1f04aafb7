#include "text.h"

#include <errno.h>
#include <string.h>

struct sink {
    char *at, *last;
};

static void put(struct sink *sink, char c) {
    if (sink->at < sink->last) *sink->at++ = c;
}

static void put_number(struct sink *sink, uint64_t value, unsigned base, int width) {
    char digits[20];
    int count = 0;
    do digits[count++] = "0123456789abcdef"[value % base];
    while (value /= base);
    while (width-- > count) put(sink, '0');
    while (count) put(sink, digits[--count]);
}

size_t text_format_list(char *out, size_t size, const char *format, va_list arguments) {
    struct sink sink = {out, out + size - 1};
    for (; *format; format++) {
        if (*format != '%') {
            put(&sink, *format);
            continue;
        }
        int width = 0;
        size_t most = SIZE_MAX;
        for (format++; *format >= '0' && *format <= '9'; format++)
            width = width * 10 + *format - '0';
        if (starts_with(format, ".*")) most = (size_t)va_arg(arguments, int), format += 2;
        bool wide = *format == 'l';
        format += wide;
        if (*format == 's') {
            const char *text = va_arg(arguments, const char *);
            while (most-- && *text) put(&sink, *text++);
        } else if (*format == 'd') {
            long value = wide ? va_arg(arguments, long) : va_arg(arguments, int);
            if (value < 0) put(&sink, '-');
            put_number(&sink, value < 0 ? -(uint64_t)value : (uint64_t)value, 10, width);
        } else {
            uint64_t value = wide ? va_arg(arguments, unsigned long) : va_arg(arguments, unsigned);
            put_number(&sink, value, *format == 'x' ? 16 : 10, width);
        }
    }
    *sink.at = 0;
    return (size_t)(sink.at - out);
}

size_t text_format(char *out, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = text_format_list(out, size, format, arguments);
    va_end(arguments);
    return length;
}

static unsigned digit_of(char c) {
    if (c >= '0' && c <= '9') return (unsigned)(c - '0');
    if (c >= 'a' && c <= 'f') return (unsigned)(c - 'a' + 10);
    return c >= 'A' && c <= 'F' ? (unsigned)(c - 'A' + 10) : 16;
}

uint64_t take_number(const char **text) {
    const char *at = *text + strspn(*text, " \t");
    unsigned base = starts_with(at, "0x") ? 16 : 10;
    uint64_t value = 0;
    for (at += base == 16 ? 2 : 0; digit_of(*at) < base; at++) value = value * base + digit_of(*at);
    *text = at;
    return value;
}

uint64_t number_after(const char *text, const char *label) {
    const char *at = strstr(text, label);
    return at ? nth_number(at + strlen(label), 0) : 0;
}

uint64_t nth_number(const char *text, int skip) {
    for (; skip > 0; skip--) {
        text += strspn(text, " ");
        text += strcspn(text, " ");
    }
    return take_number(&text);
}

bool starts_with(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return !*prefix;
}

const char *error_text(int error) {
    switch (error) {
    case EACCES: return "Permission denied";
    case EDQUOT: return "Disk quota exceeded";
    case EFBIG: return "File too large";
    case EIO: return "Input/output error";
    case ELOOP: return "Too many levels of symbolic links";
    case EMFILE: return "Too many open files";
    case ENAMETOOLONG: return "File name too long";
    case ENFILE: return "Too many open files in system";
    case ENOENT: return "No such file or directory";
    case ENOMEM: return "Cannot allocate memory";
    case ENOSPC: return "No space left on device";
    case ENOTCONN: return "Transport endpoint is not connected";
    case ENOTDIR: return "Not a directory";
    case EPERM: return "Operation not permitted";
    case EROFS: return "Read-only file system";
    case ESTALE: return "Stale file handle";
    default: return "The file system refused a write";
    }
}
