/* Measures bit-fields, which offsetof() cannot: it sets one in a zeroed struct, and finds its bits. */

#include <stddef.h>
#include <stdio.h>

#define PRINT(number)  printf("%zu\n", (size_t) (number))

#define FIRST_BIT(type, member)  MEASURE(probe_first_bit, type, member)
#define WIDTH(type, member)      MEASURE(probe_count_bits, type, member)

/* A static object is all zeros, even in its padding. */
#define MEASURE(function, type, member)                                       \
    ({                                                                        \
        static type sample = { .member = -1 };                                \
        function((unsigned char *) &sample, sizeof(sample));                  \
    })

static size_t
probe_first_bit(unsigned char *bytes, size_t size)
{
    size_t  bit = 0;

    while (bit < size * 8 && !(bytes[bit / 8] >> bit % 8 & 1)) {
        bit++;
    }

    return bit;
}

static size_t
probe_count_bits(unsigned char *bytes, size_t size)
{
    size_t  count = 0;

    while (size--) {
        count += __builtin_popcount(bytes[size]);
    }

    return count;
}
